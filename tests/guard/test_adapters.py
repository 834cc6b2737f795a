"""Work that an adapter splits or moves gives the same result as without a guard."""

import pytest
from support import run_python
from workloads import AUTO, LINES, Work

SAME = """
import sys
audited = []
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and audited.append(event))
expected = work()
audited.clear()
with memguard.guard(f"+{BUDGET_MIB}MB"):
    assert work() == expected
report(children=len(audited))
"""

CALLS = """
import hashlib, itertools
texts = lines[:600] + ["naïve 😀 " * 40]
results = []
options = itertools.product([False, "longest", "max_length"], ["left", "right"], [None, 8])
for padding, side, multiple in options:
    tok.padding_side = side
    for inputs in [(texts,), (texts, texts[::-1])]:
        out = tok(
            *inputs, padding=padding, truncation=True, max_length=256, pad_to_multiple_of=multiple,
            return_overflowing_tokens=len(inputs) == 1, stride=16, return_offsets_mapping=True,
            return_special_tokens_mask=True, return_token_type_ids=True,
        )
        extras = [(e.word_ids, e.sequence_ids, e.tokens) for e in out.encodings[::50]]
        results.append(hashlib.md5(repr((sorted(out.items()), extras)).encode()).digest())
        del out
return results
"""
# With these prices every call is split, however much room there is.
FORCE_CHUNKS = """
from memguard._guard.adapters import tokenizer_encoding
tokenizer_encoding._MOST_COST = 50_000
"""


@pytest.mark.parametrize("is_legacy", [False, True])
def test_chunked_encoding_is_identical_for_every_option(is_legacy, stdlib_corpus, legacy_env):
    script = Work(AUTO + FORCE_CHUNKS, CALLS, 400).script(SAME)
    run_python(script, stdlib_corpus, env=legacy_env if is_legacy else {})


MOVED = {
    "one_text": Work(
        AUTO, "e = tok(' '.join(lines)[:900_000]); return dict(e), e.encodings[0].offsets", 400
    ),
    "train": Work(
        "from tokenizers import Tokenizer, models, pre_tokenizers, trainers",
        """
        tok = Tokenizer(models.BPE())
        tok.pre_tokenizer = pre_tokenizers.Whitespace()
        tok.enable_truncation(9)
        tok.train([CORPUS], trainers.BpeTrainer(vocab_size=900, special_tokens=["<s>"]))
        return tok.to_str(), tok.encode("<s> import os").ids
        """,
    ),
    "train_new_from_iterator": Work(
        AUTO,
        """
        batches = (lines[at : at + 100] for at in range(0, 9000, 100))
        return tok.train_new_from_iterator(batches, 900).backend_tokenizer.to_str()
        """,
    ),
    "sentencepiece": Work(
        "import io, sentencepiece as sp\n" + LINES,
        """
        model = io.BytesIO()
        sp.SentencePieceTrainer.train(
            sentence_iterator=iter(lines[:2000]), model_writer=model, vocab_size=300,
            model_type="bpe", minloglevel=2,
        )
        return model.getvalue()
        """,
    ),
}


@pytest.mark.parametrize("name", MOVED)
def test_work_moved_to_a_child_is_unchanged(name, stdlib_corpus):
    assert run_python(MOVED[name].script(SAME), stdlib_corpus).facts["children"] == 1


def test_an_error_in_training_is_the_users_own():
    script = """
        from tokenizers import Tokenizer, models
        def texts():
            yield from ["some text " * 1000] * 100
            raise KeyError("mine")
        with memguard.guard("+100MB"):
            Tokenizer(models.BPE()).train_from_iterator(texts())
    """
    assert "KeyError: 'mine'" in run_python(script, status=1).stderr


def test_the_placeholder_length_is_explained(stdlib_corpus):
    work = Work(AUTO, "tok('hi', padding='max_length', truncation=True, max_length=int(1e30))")
    outcome = run_python(work.script("with memguard.guard(): work()"), stdlib_corpus, status=1)
    assert "OverflowError: max_length is 1e+30. That is transformers' placeholder" in outcome.stderr


def test_an_adapter_steps_aside_when_its_library_has_changed(tmp_path):
    (tmp_path / "tokenizers.py").write_text("class Tokenizer:\n    def encode(self): return 7\n")
    outcome = run_python(
        """
        import tokenizers
        for _ in range(2):
            with memguard.guard():
                report(value=tokenizers.Tokenizer().encode())
        """,
        env={"PYTHONPATH": str(tmp_path)},
    )
    assert outcome.facts["value"] == 7
    assert outcome.stderr.count("does not know this build of tokenizers") == 1
