// Quiz mode asks for a case's attributes, and keeps a score.

import { byId, element, option } from "./dom.js";
import { state, update, watch } from "./store.js";

const ASKED = ["modality", "region", "view", "sequence"];
const score = JSON.parse(sessionStorage.getItem("score")) ?? { right: 0, asked: 0 };

const askedOf = (shown) => ASKED.filter((name) => shown.attributes[name]?.value);
const showScore = () => (byId("score").textContent = `Score: ${score.right} of ${score.asked}. The answers are the model's, unless they have been corrected.`);

watch(["quiz", "revealed", "shown"], ({ quiz, revealed, shown }) => {
  document.body.classList.toggle("quiz", quiz);
  byId("question").hidden = !quiz || !shown;
  byId("answer").hidden = !shown || (quiz && !revealed);
  byId("question").querySelector("button").hidden = revealed;
  showScore();
  if (!shown || revealed) return;
  byId("asked").replaceChildren(...askedOf(shown).map((name) => {
    const select = element("select", { name: `guess ${name}`, ariaLabel: `Guess the ${name}` }, option("", "?"), ...state.values[name].map((each) => option(each)));
    return element("label", { className: "attribute" }, element("span", {}, name), select, element("small"));
  }));
});

byId("question").onsubmit = (event) => {
  event.preventDefault();
  for (const name of askedOf(state.shown)) {
    const [select, answer] = [event.target.elements[`guess ${name}`], state.shown.attributes[name].value];
    select.disabled = true;
    select.nextSibling.textContent = select.value === answer ? "✓" : `✗ ${answer}`;
    score.right += select.value === answer;
    score.asked += 1;
  }
  sessionStorage.setItem("score", JSON.stringify(score));
  update({ revealed: true });
  byId("case").focus();
};
byId("quiz").onchange = ({ target }) => update({ quiz: target.checked });
