"""`parrot.py FILE PIECE...` writes a tiny model that answers any prompt with these pieces.

Each piece is a token. The layers do nothing, and the output matrix leads from one token to the next, so a
real server loads the model, and its own parser finds the reasoning, the prose and the call in what it says.
"""

import sys

import gguf
import numpy as np

WIDTH = 64
END = 2
LAYER = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


def write(path, pieces):
    kinds = {"<unk>": gguf.TokenType.UNKNOWN} | dict.fromkeys(("<s>", "</s>"), gguf.TokenType.CONTROL)
    kinds |= {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
    first = len(kinds)
    kinds |= dict.fromkeys(pieces, gguf.TokenType.USER_DEFINED)
    assert len(kinds) == first + len(pieces), "a piece can be said only once"

    # Axis n means that n pieces have been said.
    embedding, output = np.zeros((2, len(kinds), WIDTH), np.float32)
    embedding[:first, 0] = 1
    for said, token in enumerate(range(first, len(kinds))):
        output[token, said], embedding[token, said + 1] = 100, 1
    output[END, len(pieces)] = 100
    tensors = {"token_embd": embedding, "output": output}
    tensors |= {
        name: np.ones(WIDTH, np.float32) for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")
    }
    tensors |= {f"blk.0.{name}": np.zeros((WIDTH, WIDTH), np.float32) for name in LAYER}

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(1 << 17)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(kinds))
    writer.add_token_types(list(kinds.values()))
    writer.add_token_scores([0.0] * len(kinds))
    for name, tensor in tensors.items():
        writer.add_tensor(f"{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write(sys.argv[1], sys.argv[2:])
