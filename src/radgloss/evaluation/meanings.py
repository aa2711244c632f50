"""Each metric in a line."""

_MEANINGS = {
    "f1": "How well each image's concepts match the reference's, averaged. The challenge's primary score",
    "f1_secondary": "The same, on modality and body region only",
    "f1_micro": "F1 over all images' concepts together, so that common ones count most",
    "f1_macro": "F1 for each concept, averaged, so that rare ones count as much",
    "precision": "The share of what was stated that is right",
    "recall": "The share of what is there that was stated",
    "right": "The share of labelled images whose value was stated rightly. What is neither right nor wrong was unsure",
    "wrong": "The share of labelled images whose value was stated wrongly. Lower is better",
    "real_turned_away": "The share of radiology images that were called off-topic. Lower is better",
    "off_topic_caught": "The share of off-topic pictures that were called so",
    "true_statements": "How many attributes and organs a grounded caption states rightly",
    "borne_out": "The share of a grounded caption's statements that the labels bear out",
    "rouge1": "The overlap of words with the reference caption",
    "bleu1": "The share of a caption's words that the reference has, less a penalty for shortness",
    "cider": "The overlap of phrases with the reference, in which rare ones count most",
    "meteor": "The overlap of words, allowing for stems and synonyms",
    "umls_f1": "How well the concepts that the two captions name match",
    "distinct": "The share of captions that differ from all others",
    "modality_right": "How often a caption names the reference's modality",
    "invented": "How often a caption names a finding or a number that the reference lacks. Lower is better",
    "bertscore": "How alike the two captions' words are in meaning, by a language model",
    "medbertscore": "BERTScore in which medical terms count twice",
    "bleurt": "A trained model's rating of a caption against the reference",
    "clinicalbleurt": "BLEURT, tuned on clinical notes",
    "clipscore": "How well a caption fits the image, by an image-text model",
    "refclipscore": "CLIPScore, joined with the caption's likeness to the reference",
    "similarity": "How well a caption fits the image, by the challenge's formula",
    "alignscore": "How surely the reference supports each sentence of a caption",
    "relevance": "The mean of BERTScore, ROUGE-1, similarity and, but for 2025's, BLEURT",
    "factuality": "The mean of umls_f1 and AlignScore",
    "overall": "The mean of relevance and factuality, which ranks the challenge's captions",
}


def meaning_of(metric: str) -> str:
    """An attribute's metrics, such as region.right, share their meanings."""
    return _MEANINGS.get(metric.rpartition(".")[2]) or _MEANINGS[metric.partition("_")[0]]
