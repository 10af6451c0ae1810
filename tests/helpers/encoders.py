"""Pretrained encoders with tiny, random weights."""

import torch
import transformers as tf


def save_whisper(folder, seed=0):
    torch.manual_seed(seed)
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    widths = {"d_model": 16, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "init_std": 0.1}
    config = tf.WhisperConfig(encoder_layers=4, decoder_layers=1, **heads, **widths)
    tf.WhisperForConditionalGeneration(config).save_pretrained(folder)
    return folder


def save_ast(folder):
    torch.manual_seed(0)
    widths = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = tf.ASTConfig(num_hidden_layers=1, num_mel_bins=36, **widths)
    tf.ASTForAudioClassification(config).save_pretrained(folder)
    tf.ASTFeatureExtractor(num_mel_bins=36, mean=-3.0).save_pretrained(folder)
    return folder
