"""Run by LeRobot's own interpreter: write the folder `vlm`, from which it builds a SmolVLA with random weights."""

import string

from tokenizers import Tokenizer, models
from transformers import (
    PreTrainedTokenizerFast,
    SmolVLMConfig,
    SmolVLMImageProcessor,
    SmolVLMProcessor,
    SmolVLMVideoProcessor,
)

MARKS = {
    "fake_image_token": "<fake_token_around_image>",
    "global_image_token": "<global-img>",
    "image_token": "<image>",
    "end_of_utterance_token": "<end_of_utterance>",
}

vocabulary = {token: number for number, token in enumerate(["<pad>", "<unk>", *MARKS.values(), *string.printable])}
letters = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>"))
tokenizer = PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="<pad>", extra_special_tokens=MARKS)
SmolVLMProcessor(SmolVLMImageProcessor(), tokenizer, SmolVLMVideoProcessor()).save_pretrained("vlm")
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
SmolVLMConfig(
    vision_config=sizes | {"image_size": 64, "patch_size": 16},
    text_config=sizes | {"model_type": "llama", "vocab_size": len(vocabulary), "num_key_value_heads": 2},
    pad_token_id=0,
).save_pretrained("vlm")
