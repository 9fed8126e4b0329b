"""Small transformers of each family, built from configs, each with its family's tokenizer class."""

import random

from tests.tiny_hub import KEYWORDS, generate_sentence

_BERT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
_ROBERTA = _BERT | {"max_position_embeddings": 130}
FAMILIES = {
    "bert": ("BertTokenizer", _BERT | {"max_position_embeddings": 128}),
    "roberta": ("RobertaTokenizer", _ROBERTA),
    "xlm-roberta": ("XLMRobertaTokenizer", _ROBERTA),
    "deberta-v2": ("DebertaV2Tokenizer", _BERT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}),
    "electra": ("BertTokenizer", _BERT | {"embedding_size": 16}),
    "xlnet": ("XLNetTokenizer", {"d_model": 32, "n_layer": 2, "n_head": 2, "d_inner": 48}),
    "gpt2": ("GPT2Tokenizer", {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 256}),
    "t5": ("T5Tokenizer", {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 2, "num_heads": 2}),
}
_LSH = {
    "attn_layers": ["local", "lsh"],
    "local_attn_chunk_length": 8,
    "lsh_attn_chunk_length": 8,
    "axial_pos_shape": [16, 16],
}
_TEXT_TOWER = _BERT | {"max_position_embeddings": 77}
# These pad internally, switch algorithm by sequence length, or are multimodal.
SPECIAL_CASE_FAMILIES = {
    "longformer": ("RobertaTokenizer", _BERT | {"attention_window": 32, "max_position_embeddings": 290}),
    "big_bird": ("BigBirdTokenizer", _BERT | {"block_size": 4, "num_random_blocks": 1, "max_position_embeddings": 256}),
    "reformer": (
        "ReformerTokenizer",
        _LSH
        | {
            "hidden_size": 32,
            "axial_pos_embds_dim": [16, 16],
            "attention_head_size": 16,
            "feed_forward_size": 48,
            "num_attention_heads": 2,
            "max_position_embeddings": 256,
        },
    ),
    "clip": ("CLIPTokenizer", {"projection_dim": 24, "vision_config": _BERT | {"image_size": 8, "patch_size": 4}}),
}
_DECODER = _BERT | {"num_key_value_heads": 1, "max_position_embeddings": 256}
_BART = {
    f"{side}coder_{name}": value
    for side in ("en", "de")
    for name, value in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 48))
}
# Together, these cover each architectural feature that can break prefix caching.
CAUSAL = {
    "gpt2": FAMILIES["gpt2"][1],
    "llama": _DECODER,
    "mistral": _DECODER | {"sliding_window": 16},
    "gemma3_text": _DECODER
    | {"head_dim": 16, "sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt_neo": {
        "hidden_size": 32,
        "num_layers": 2,
        "num_heads": 2,
        "attention_types": [[["global", "local"], 1]],
        "window_size": 16,
    },
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 2},
    "opt": _BERT | {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 1, "state_size": 4},
    "openai-gpt": {"n_embd": 32, "n_layer": 2, "n_head": 2},
}
_MODEL_SPECS = (
    {family: ("GPT2Tokenizer", fields) for family, fields in CAUSAL.items()} | FAMILIES | SPECIAL_CASE_FAMILIES
)
_MODEL_SPECS["openai-gpt"] = "OpenAIGPTTokenizer", CAUSAL["openai-gpt"]
_MODEL_SPECS["bart"] = "RobertaTokenizer", _BART | {"d_model": 32, "init_std": 0.2}
_MODEL_SPECS["switch_transformers"] = (
    "T5Tokenizer",
    FAMILIES["t5"][1]
    | {"num_experts": 32, "num_decoder_layers": 2, "num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1},
)
_MODEL_SPECS["mbart"] = "MBartTokenizer", _MODEL_SPECS["bart"][1]
_MODEL_SPECS["llama4_text"] = (
    "GPT2Tokenizer",
    _DECODER | {"head_dim": 16, "intermediate_size_mlp": 48, "num_local_experts": 2, "no_rope_layers": [1, 0]},
)
_MODEL_SPECS["doge"] = "GPT2Tokenizer", _DECODER
_MODEL_SPECS["t5gemma"] = _MODEL_SPECS["mistral3"] = "GPT2Tokenizer", _DECODER | {"head_dim": 16}
_EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2}
_MODEL_SPECS |= {
    "albert": ("BertTokenizer", _BERT | {"embedding_size": 16}),
    "convbert": ("BertTokenizer", _BERT | {"embedding_size": 32}),
    "distilbert": ("DistilBertTokenizer", {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 48}),
    "modernbert": ("DistilBertTokenizer", _BERT | {"local_attention": 16, "global_attn_every_n_layers": 2}),
    "mpnet": ("RobertaTokenizer", _BERT),
    "clip_text_model": ("CLIPTokenizer", _BERT | {"max_position_embeddings": 128}),
    "falcon": ("GPT2Tokenizer", {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "alibi": True}),
    "gemma2": ("GPT2Tokenizer", _DECODER | {"head_dim": 16, "sliding_window": 16}),
    "gpt_neox": ("GPT2Tokenizer", _BERT),
    "gpt_oss": ("GPT2Tokenizer", _DECODER | _EXPERTS | {"head_dim": 16, "sliding_window": 16}),
    "lfm2": ("GPT2Tokenizer", _DECODER | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 16}),
    "mixtral": ("GPT2Tokenizer", _DECODER | _EXPERTS),
    "mpt": ("GPT2Tokenizer", {"d_model": 32, "n_heads": 2, "n_layers": 2}),
    "qwen3": ("GPT2Tokenizer", _DECODER | {"head_dim": 16, "num_attention_heads": 4, "num_key_value_heads": 2}),
}


def build_tokenizer(family):
    import transformers

    rng = random.Random(0)
    corpus = [f"{generate_sentence(rng)} It is {rng.choice(KEYWORDS)}." for _ in range(200)]
    corpus.append(" ".join(map(chr, range(33, 127))))
    class_name = _MODEL_SPECS[family][0]
    untrained_tokenizer = getattr(transformers, class_name)(**({"extra_ids": 0} if class_name == "T5Tokenizer" else {}))
    return untrained_tokenizer.train_new_from_iterator(corpus, vocab_size=400, show_progress=False)


def save_model(family, directory, auto_class="AutoModel", seed=0, **overrides):
    import torch
    import transformers

    tokenizer = build_tokenizer(family)
    token_ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "bos", "eos")}
    fields = _MODEL_SPECS[family][1] | token_ids | {"vocab_size": len(tokenizer), "initializer_range": 0.2} | overrides
    if family in ("t5", "bart", "switch_transformers"):
        fields["decoder_start_token_id"] = token_ids["eos_token_id" if family == "bart" else "pad_token_id"]
    if family == "clip":
        fields["text_config"] = _TEXT_TOWER | token_ids | {"vocab_size": len(tokenizer)}
    if family == "longformer":
        fields["sep_token_id"] = tokenizer.sep_token_id
    if family == "reformer":
        fields["pad_token_id"] = 0
    if family == "t5gemma":
        fields["pad_token_id"] = 1
        fields = {"encoder": fields, "decoder": dict(fields), "vocab_size": len(tokenizer)}
    if family == "mistral3":
        vision = _BERT | {"model_type": "pixtral", "head_dim": 16, "image_size": 8, "patch_size": 4}
        fields = {"text_config": fields | {"model_type": "mistral"}, "vision_config": vision}
    torch.manual_seed(seed)
    model = getattr(transformers, auto_class).from_config(transformers.AutoConfig.for_model(family, **fields))
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory
