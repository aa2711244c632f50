"""Folders that stand in for hub models: the real architectures, tiny and with random weights."""

import tokenizers
import torch
import transformers
from support import phantom


def tiny_transformers_vit(folder):
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    transformers.ViTModel(transformers.ViTConfig(image_size=32, patch_size=8, **shape)).save_pretrained(folder)
    transformers.ViTImageProcessor().save_pretrained(folder)
    return {"name": str(folder), "size": 32}


def tiny_detr(folder):
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    sides = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sizes.items()}
    config = transformers.DetrConfig(backbone_config=backbone, d_model=16, num_queries=12, num_labels=9, **sides)
    transformers.DetrForObjectDetection(config).save_pretrained(folder)
    return {"detector": str(folder), "size": 32}


def tiny_tokenizer():
    """Too few merges for whole words, so most take several pieces."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=285, special_tokens=["<s>", "<pad>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([f" {phantom(number)[2]}" for number in range(4)], trainer)
    special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def tiny_language_model(kind, folder):
    shared = {"vocab_size": 285, "pad_token_id": 1, "eos_token_id": 2}
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
    sides = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sizes.items()}
    causal = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    causal |= shared | {"initializer_range": 0.2}
    t5 = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 1}
    config = {
        "bart": lambda: transformers.BartConfig(d_model=32, init_std=0.1, **sides, **shared),
        "t5": lambda: transformers.T5Config(**t5, **shared),
        "mistral": lambda: transformers.MistralConfig(num_key_value_heads=1, **causal),
        "biogpt": lambda: transformers.BioGptConfig(**causal),
        "gpt2": lambda: transformers.GPT2Config(bos_token_id=0, **causal),
    }[kind]()
    torch.manual_seed(0)
    auto = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    auto.from_config(config).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
VISION = SHAPE | {"image_size": 32, "patch_size": 8}
_CHAT = (
    "{% for turn in messages %}{{ turn.role }}:{% for part in turn.content %}"
    "{{ IMAGE if part.type == 'image' else ' ' + part.text }}{% endfor %}</s>{% endfor %}"
    "{{ 'assistant:' if add_generation_prompt }}"
)


def tiny_siglip(folder):
    torch.manual_seed(0)
    text = SHAPE | {"vocab_size": 285, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    transformers.SiglipModel(transformers.SiglipConfig(text_config=text, vision_config=VISION)).save_pretrained(folder)
    pictures = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
    transformers.SiglipProcessor(pictures, tiny_tokenizer()).save_pretrained(folder)
    return str(folder)


def tiny_vision_language(kind, folder):
    """SmolVLM's architecture, Qwen2-VL's or BLIP's."""
    hf, tokenizer = transformers, tiny_tokenizer()
    text = SHAPE | {"vocab_size": 300, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    text |= {"initializer_range": 0.2}
    if kind == "idefics3":
        side = {"longest_edge": 32}
        pictures = hf.Idefics3ImageProcessor(do_image_splitting=False, max_image_size=side, size=side)
        processor = hf.Idefics3Processor(pictures, tokenizer, 4, chat_template=_CHAT.replace("IMAGE", "'<image>'"))
        text |= {"model_type": "llama", "num_key_value_heads": 1}
        config = hf.Idefics3Config(text_config=text, vision_config=VISION, image_token_id=processor.image_token_id)
    elif kind == "qwen2-vl":
        marks = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
        tokenizer.add_tokens(marks, special_tokens=True)
        chat = _CHAT.replace("IMAGE", "'<|vision_start|><|image_pad|><|vision_end|>'")
        processor = hf.Qwen2VLProcessor(hf.Qwen2VLImageProcessor(), tokenizer, hf.Qwen2VLVideoProcessor(), chat)
        text |= {"num_key_value_heads": 1, "rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}}
        ids = zip(("image", "video", "vision_start", "vision_end"), tokenizer.convert_tokens_to_ids(marks), strict=True)
        vision = {"depth": 1, "embed_dim": 32, "hidden_size": 32, "num_heads": 2}
        config = hf.Qwen2VLConfig(text_config=text, vision_config=vision, **{f"{n}_token_id": id_ for n, id_ in ids})
    else:
        ends = tokenizers.processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
        tokenizer.backend_tokenizer.post_processor = ends
        processor = hf.BlipProcessor(hf.BlipImageProcessor(size={"height": 32, "width": 32}), tokenizer)
        vision = VISION | {"initializer_range": 0.2}
        config = hf.BlipConfig(text_config=text | {"sep_token_id": 2}, vision_config=vision, initializer_range=0.2)
    torch.manual_seed(0)
    hf.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
