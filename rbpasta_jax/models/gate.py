"""A rule table as constants of the compiled model: the gate of Eq. 2, and the evidence term."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rbpasta_jax.data.slots import EMPTY, slot_classes
from rbpasta_jax.rules.table import has_rule
from tfds_hicodet.vocabulary import RARE_BELOW, Vocabulary


class RuleGate:
    """Classes of one object that share a rule row share its work; `kinds` counts those rows."""

    def __init__(
        self,
        table: Float[np.ndarray, "classes parts"],
        vocabulary: Vocabulary,
        *,
        evidence: bool,
    ) -> None:
        self.table, self.has_evidence = table, evidence
        self.slots, self._objects = slot_classes(vocabulary), vocabulary.class_table[:, 1]
        self.slot_kinds = np.zeros_like(self.slots)
        rows = np.ones((*self.slots.shape, table.shape[1]), np.float32)
        for thing, classes in enumerate(self.slots):
            distinct, kinds = np.unique(
                table[classes[classes != EMPTY]], axis=0, return_inverse=True
            )
            rows[thing, : len(distinct)], self.slot_kinds[thing, : len(kinds)] = distinct, kinds
        self.rows = rows[:, : self.slot_kinds.max() + 1]

    def __hash__(self) -> int:
        return hash(self._content())

    def __eq__(self, other: object) -> bool:
        """Equal gates share their compiled programs."""
        return isinstance(other, RuleGate) and self._content() == other._content()

    def _content(self) -> tuple[bytes, bytes, bool]:
        return self.table.tobytes(), self.slots.tobytes(), self.has_evidence

    def gates(
        self, attention_logits: Float[Array, "... parts"], objects: Int[Array, "..."]
    ) -> Float[Array, "... kinds parts"]:
        """Eq. 2, for every distinct row of the object's classes."""
        return jax.nn.sigmoid(attention_logits)[..., None, :] * jnp.asarray(self.rows)[objects]

    def by_output(
        self, outputs: Sequence[int], objects: Int[Array, "..."]
    ) -> list[Float[Array, "... outputs"]]:
        """For each part, its weight in the class that reads each output."""
        if len(set(outputs)) == len(outputs):  # then the object does not matter
            rules = np.zeros((self.table.shape[1], max(outputs) + 1), np.float32)
            rules[:, outputs] = self.table.T
            return list(map(jnp.asarray, rules))
        rules = np.zeros((self.table.shape[1], len(self.slots), max(outputs) + 1), np.float32)
        rules[:, self._objects, outputs] = self.table.T
        return [jnp.asarray(own)[objects] for own in rules]

    def select(
        self,
        logits: Float[Array, "... kinds outputs"],
        objects: Int[Array, "..."],
        outputs: Int[Array, "... slots"],
    ) -> Float[Array, "... slots"]:
        """Each class's own output, as computed under its own row."""
        index = jnp.asarray(self.slot_kinds)[objects] * logits.shape[-1] + outputs
        return jnp.take_along_axis(logits.reshape(*objects.shape, -1), index, axis=-1)

    def evidence(
        self, attention_logits: Float[Array, "... parts"], objects: Int[Array, "..."]
    ) -> Float[Array, "... slots"]:
        """How well attention fits each class's rule, as a log-probability; zero without a rule.

        It is the mean of log a over the parts that the rule names, plus the mean of log (1 - a)
        over those that it leaves out.
        """
        if not self.has_evidence:
            return jnp.zeros((*objects.shape, self.slots.shape[1]))
        is_rule = has_rule(self.table)[:, None, None]
        sides = np.stack([self.table, 1 - self.table], axis=1)
        shares = is_rule * sides / np.maximum(sides.sum(-1, keepdims=True), 1)
        shares = jnp.asarray(shares[self.slots], jnp.float32)[objects]
        logs = jax.nn.log_sigmoid(jnp.stack([attention_logits, -attention_logits], axis=-2))
        return (shares * logs[..., None, :, :]).sum((-2, -1))


def scarcity(examples: Int[np.ndarray, " classes"]) -> Float[np.ndarray, " classes"]:
    """From 1 with no example towards 0 with many: how much a class still needs its rule."""
    return (RARE_BELOW / (RARE_BELOW + examples)).astype(np.float32)


def shuffle_rows(
    table: Float[np.ndarray, "classes parts"], seed: int
) -> Float[np.ndarray, "classes parts"]:
    """A control: the classes that have a rule keep having one, but it is another class's."""
    ruled, shuffled = np.flatnonzero(has_rule(table)), table.copy()
    shuffled[ruled] = table[np.random.default_rng(seed).permutation(ruled)]
    return shuffled
