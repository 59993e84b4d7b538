"""The base of all schemes that mark sentence by sentence."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, NoReturn

from hfwm.hook.applied import Applied, unwrap
from hfwm.hook.receipts import Listener
from hfwm.hook.routes import ConfigMethods
from hfwm.hook.strategy_arguments import with_sentence_strategy
from hfwm.keys import Key
from hfwm.loading import Model, Tokenizer, TokenizerLike, tokenizer_saved_with
from hfwm.results.detection import UnitName
from hfwm.results.score import Score
from hfwm.results.sentence_trace import Candidate, SentenceStep
from hfwm.schemes.watermark import Mechanism, Watermark
from hfwm.strategies.candidates import CandidateSource
from hfwm.strategies.sentence_sampler import SentenceSampler


class SentenceScheme(ConfigMethods, Watermark, abstract=True):
    """The base class for a watermark that chooses each sentence among several candidates.

    A scheme says two things: which candidate to take (`choose`), and how to test a list of
    sentences for such choices (`score`). This class, `SentenceSampler` and `Detector` do the rest.
    See docs/own-scheme.md.

    Args:
        key: From `hfwm.new_key()`, or a passphrase.

    Example:
        >>> import hmac
        >>> from hfwm.stats.laws import Binomial
        >>> class OddHash(hfwm.SentenceScheme):
        ...     def bit(self, sentence):
        ...         key = self.hash_key.reveal().to_bytes(8)
        ...         return hmac.digest(key, (sentence or "").encode(), "sha256")[0] % 2
        ...     def choose(self, previous, source):
        ...         candidates = source.sample(4)
        ...         bits = [self.bit(candidate.sentence) for candidate in candidates]
        ...         return hfwm.SentenceStep.choosing(candidates, bits.index(max(bits)))
        ...     def score(self, sentences):
        ...         last = {sentence: at for at, sentence in enumerate(sentences)}
        ...         bits = [self.bit(s) if last[s] == i else None for i, s in enumerate(sentences)]
        ...         return hfwm.Score.from_evidence(bits, Binomial(0.5))
        >>> with OddHash(hfwm.new_key()).apply(pipe):
        ...     replies = pipe("Once upon a time", max_new_tokens=20)
    """

    unit: ClassVar[UnitName] = "sentence"
    mechanism: ClassVar[Mechanism] = "sentences"
    # What results call the scheme's one test.
    test_name: ClassVar[str] = "exact"

    @abstractmethod
    def choose(self, previous: Sequence[Candidate], source: CandidateSource) -> SentenceStep:
        """Choose an answer's next sentence.

        Args:
            previous: The candidates that were chosen for this answer so far.
            source: Samples candidates from the model, as in `source.sample(16)`.

        Returns:
            The candidates, of which exactly one is not rejected.
        """

    @abstractmethod
    def score(self, sentences: Sequence[str]) -> Score:
        """Test one text, given as its sentences. The p-value must hold over a random key."""

    def score_batch(self, texts: Sequence[Sequence[str]]) -> list[Score]:
        """`score` for many texts. Override it if they can share work, such as an encoder's."""
        return [self.score(sentences) for sentences in texts]

    def review(self, steps: Sequence[SentenceStep]) -> None:
        """Look at a finished answer, and warn if it is barely marked."""

    @cached_property
    def hash_key(self) -> Key:
        """The key to hash with. It is derived for this scheme alone."""
        return self.secret.derive(self.name)

    def apply(
        self,
        target: object,
        tokenizer: TokenizerLike | None = None,
        *,
        on_answer: Listener | None = None,
    ) -> Applied:
        """Mark everything that a model or pipeline generates from now on.

        It acts on the model, so on every pipeline that shares it, and on copies of it. A call uses
        what its own thread applied last. One call opts out with `custom_generate=None`.

        Args:
            target: A model, a pipeline, or LangChain's wrapper of a pipeline.
            tokenizer: For a bare model that was saved without its tokenizer.
            on_answer: Called with a `Receipt` for each answer, before the answer is returned.

        Returns:
            A handle. Call its `remove()`, or use it in a `with` block. Its `strategy` is the
            `SentenceSampler` at work.

        Raises:
            TypeError: If the target does not generate text with transformers.
            ValueError: If no tokenizer can be found.

        Example:
            >>> with hfwm.KSemStamp(hfwm.new_key()).apply(pipe):
            ...     replies = pipe("Once upon a time", max_new_tokens=20)
        """
        model, found = unwrap(target)
        tokenizer = tokenizer or found or tokenizer_saved_with(model)
        if tokenizer is None:
            raise ValueError("Sentences are cut from text: pass it, as apply(model, tokenizer).")
        sampler = SentenceSampler(self, tokenizer)
        return Applied(self, model, sampler.tokenizer, sampler, on_answer)

    def generate_arguments(
        self, model: Model, tokenizer: Tokenizer, arguments: dict[str, object]
    ) -> dict[str, object]:
        sampler, config = SentenceSampler(self, tokenizer), arguments.get("generation_config")
        return with_sentence_strategy(sampler, model, config, arguments)

    def validate(self) -> NoReturn:
        """Answer the routes of a token watermark, which transformers takes, with the right ones."""
        raise TypeError(
            f"{type(self).__name__} chooses whole sentences, so it is no logits processor or "
            "watermarking config. Use sem.apply(pipe), or "
            "custom_generate=hfwm.SentenceSampler(sem, tokenizer)."
        )

    def __call__(self, input_ids: object, scores: object) -> NoReturn:
        self.validate()
