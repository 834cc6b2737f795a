"""Tokenizers, and libraries for markup and patterns."""

from functools import partial

from sweep.catalogue.inputs import LINES, TEXT
from sweep.operation import Operation

tokenizers = partial(Operation, "tokenizers")
sentencepiece = partial(Operation, "sentencepiece")

FAST = (
    LINES + "import tokenizers as tk; tok = tk.Tokenizer.from_pretrained('FacebookAI/roberta-base')"
)
PIECES = f"""
import io, sentencepiece as sp
{LINES}
def train(lines):
    sp.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=(model := io.BytesIO()), model_type='bpe',
        vocab_size=99, minloglevel=2, num_threads=1,
    )
    return sp.SentencePieceProcessor(model_proto=model.getvalue())
pieces = train(lines)
"""
PAGE = "page = '<r>' + ''.join(f'<p id=\"n{n}\">word {n}</p>' for n in range(40_000)) + '</r>'\n"

OPERATIONS = {
    "tokenizers_encode": tokenizers(
        FAST + "; tok.enable_padding(length=512)", "tok.encode_batch(lines[:600])"
    ),
    "tokenizers_one_text": tokenizers(FAST, "tok.encode(' '.join(lines[:900]))"),
    "tokenizers_load": tokenizers(
        FAST + "; saved = tok.to_str()", "tk.Tokenizer.from_str(saved).to_str()"
    ),
    "tokenizers_train": tokenizers(
        LINES + "import tokenizers as tk",
        """
        new, trainer = tk.Tokenizer(tk.models.BPE()), tk.trainers.BpeTrainer
        new.train_from_iterator(lines[:800], trainer(vocab_size=60, show_progress=False))
        new.to_str()
        """,
    ),
    "sentencepiece_encode": sentencepiece(PIECES, "pieces.encode(lines * 2, out_type=str)"),
    "sentencepiece_train": sentencepiece(
        PIECES, "train([line * 5 for line in lines] * 2).encode(lines[:99])"
    ),
    "regex_module": Operation(
        "regex", TEXT + "import regex", "regex.findall(r'(\\p{N})(\\p{N}+)', text[:900_000])"
    ),
    "lxml_xml": Operation(
        "lxml",
        PAGE + "from lxml import etree",
        "tree = etree.fromstring(page); etree.tostring(tree), list(map(str, tree.xpath('p/@id')))",
    ),
    "lxml_html": Operation(
        "lxml", PAGE + "from lxml import html", "list(html.fromstring(page).itertext())"
    ),
}
