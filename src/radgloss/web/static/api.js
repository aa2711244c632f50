// Calls to the server.

export function address(path, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const query = new URLSearchParams(pairs.filter(([, value]) => value !== null && value !== ""));
  return query.size ? `${path}?${query}` : path;
}

export async function request(path, parameters = {}, options = {}) {
  const response = await fetch(address(`api/${path}`, parameters), options).catch(() => {
    throw new Error("The server does not answer. Is radgloss serve still running?");
  });
  if (response.status === 503) {
    await new Promise((resolve) => setTimeout(resolve, 500));
    return request(path, parameters, options);
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw new Error(detail[0]?.msg ?? detail);
}

export async function api(path, parameters = {}, options = {}) {
  const response = await request(path, parameters, options);
  return response.status === 204 ? null : response.json();
}

export function post(path, content) {
  const body = JSON.stringify(content);
  return api(path, {}, { method: "POST", body, headers: { "Content-Type": "application/json" }, keepalive: body.length < 60_000 });
}
