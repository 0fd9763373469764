"""Which side of each pair the cache of intermediate vectors stores."""

from dataclasses import dataclass

from fmfm_keras.models.structure import Structure

SIDES = ("memory", "flops")


@dataclass(frozen=True)
class CachePlan:
    """A pair is stored on whichever of its fields comes first in `order`, as a vector of the other's size.

    Attributes:
        order: The fields' numbers.
        partners: For each field, those whose pairs it stores, in that order.
        widths: For each field, the numbers in its cached row. The last is the feature's linear term.
        numbers: In all rows.
    """

    order: list[int]
    partners: list[list[int]]
    widths: list[int]
    numbers: int

    @classmethod
    def of(cls, structure: Structure, side: str) -> CachePlan:
        """`side` is "flops" for the shortest vectors, as in the paper, or "memory" for the fewest numbers."""
        layout, dims = structure.embedding.layout, structure.embedding.dims
        sizes = [layout.sizes[spec.vocabulary] for spec in layout.fields]
        # Storing on f takes m_f·d_g numbers and on g m_g·d_f, so m/d orders the fields.
        order = sorted(range(len(dims)), key=lambda f: (-dims[f] if side == "flops" else 0, sizes[f] / dims[f]))
        pairs = set(structure.pairs.field_pairs)
        later = {f: [g for g in order[i + 1 :] if (min(f, g), max(f, g)) in pairs] for i, f in enumerate(order)}
        partners = [later[f] for f in range(len(dims))]
        widths = [sum(dims[g] for g in own) + 1 for own in partners]
        return cls(order, partners, widths, sum(size * width for size, width in zip(sizes, widths)))

    @property
    def flops(self) -> int:
        return sum(2 * width + len(own) for width, own in zip(self.widths, self.partners))
