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


def _save_tokenizer(folder):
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
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)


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
    _save_tokenizer(folder)
    return str(folder)
