"""A rooted tree of any degree as arrays in preorder, in which a subtree is a range of nodes.

Every operation is iterative and about linear in the nodes, whatever the tree's depth.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from skbio import TreeNode


@dataclass(frozen=True, eq=False)
class FlatTree:
    parent: np.ndarray  # -1 for node 0, the root
    length: np.ndarray  # of the branch to the parent; NaN if absent
    name: np.ndarray  # strings; "" if absent

    @classmethod
    def from_nodes(cls, root: "TreeNode") -> "FlatTree":
        nodes = list(root.preorder())
        indices = {id(node): index for index, node in enumerate(nodes)}
        labels = (x.support if x.name is None and x.children else x.name for x in nodes)
        return cls(
            np.array([-1, *(indices[id(node.parent)] for node in nodes[1:])]),
            np.array([node.length for node in nodes], float),
            np.array(["" if label is None else str(label) for label in labels], object),
        )

    def to_nodes(self) -> "TreeNode":
        from skbio import TreeNode  # It takes a second to import, so jobs use flat trees.

        lengths = np.where(np.isnan(self.length), None, self.length).tolist()  # type: ignore[call-overload]
        nodes = [TreeNode(name or None, x) for name, x in zip(self.name, lengths, strict=True)]
        for node, parent in zip(nodes[1:], self.parent[1:].tolist(), strict=True):
            nodes[parent].append(node, uncache=False)
        return nodes[0]

    @cached_property
    def end(self) -> np.ndarray:
        """The subtree of each node k is ``range(k, end[k])``."""
        parents, ends = self.parent.tolist(), list(range(1, len(self.parent) + 1))
        for node in range(len(parents) - 1, 0, -1):
            if ends[node] > ends[parents[node]]:
                ends[parents[node]] = ends[node]
        return np.array(ends)

    @cached_property
    def is_tip(self) -> np.ndarray:
        return np.bincount(self.parent[1:], minlength=len(self.parent)) == 0

    @cached_property
    def tips(self) -> np.ndarray:
        return np.flatnonzero(self.is_tip)

    @cached_property
    def depth(self) -> np.ndarray:
        """The distance from the root, in which an absent length counts as 0."""
        return self.sum_paths(np.nan_to_num(self.length))

    @property
    def root_children(self) -> np.ndarray:
        return np.flatnonzero(self.parent == 0)

    def sum_subtrees(self, values: np.ndarray) -> np.ndarray:
        """Sum integer ``values``, one for each node, over each subtree."""
        totals = np.cumsum(values)
        return totals[self.end - 1] - totals + values

    def sum_paths(self, values: np.ndarray) -> np.ndarray:
        """Sum ``values``, one for the branch above each node, from the root to each node."""
        sums, parents = [0, *values[1:].tolist()], self.parent.tolist()
        for node in range(1, len(sums)):
            sums[node] += sums[parents[node]]
        return np.array(sums)

    def find_common_ancestors(self, nodes: np.ndarray) -> np.ndarray:
        """Return the lowest common ancestor of each two consecutive ``nodes``, which are sorted."""
        return np.minimum.reduceat(self.parent[: nodes[-1] + 1], nodes[:-1] + 1)

    def select_tips(self, tips: np.ndarray) -> "FlatTree":
        """Return the subtree that 2 or more ``tips`` induce, without nodes of one child."""
        nodes = np.union1d(tips, self.find_common_ancestors(np.sort(tips)))
        parents = self.find_common_ancestors(nodes)
        lengths = self.depth[nodes[1:]] - self.depth[parents] + 0 * self.length[nodes[1:]]
        parent = np.r_[-1, np.searchsorted(nodes, parents)]
        return FlatTree(parent, np.r_[np.nan, lengths], self.name[nodes])

    def resolve_polytomies(self) -> "FlatTree":
        """Return a rooted binary tree that has every split. New branches have the length 0."""
        tree = self.select_tips(self.tips)
        parents, remaining = tree.parent.tolist(), np.bincount(tree.parent[1:]).tolist()
        last_nodes = list(range(len(parents)))  # of the chain that replaces each node
        for node, parent in enumerate(parents[1:], 1):
            parents[node], remaining[parent] = last_nodes[parent], remaining[parent] - 1
            if remaining[parent] > 1:
                last_nodes[parent] = len(parents)
                parents.append(parents[node])
        added = len(parents) - len(tree.parent)
        names = np.array([*tree.name, *[""] * added], object)
        unsorted = FlatTree(np.array(parents), np.pad(tree.length, (0, added)), names)
        return unsorted.reorder_nodes(list_preorder(unsorted.parent, np.zeros(len(parents))))

    def reorder_nodes(self, order: np.ndarray) -> "FlatTree":
        """``order`` lists the nodes in another preorder of the same tree."""
        parent = np.r_[-1, np.argsort(order)[self.parent[order[1:]]]]
        return FlatTree(parent, self.length[order], self.name[order])

    def root_on_branch(self, node: int, height: float) -> tuple["FlatTree", np.ndarray]:
        """Return the tree with a new root at ``height`` above ``node``.

        Also return, for each new node, the node of this tree that has the same branch above it.
        """
        node_count = len(self.parent)
        path = np.flatnonzero(self.end[: node + 1] > node)[::-1]  # from ``node`` to the root
        parent, length = np.r_[self.parent, -1], np.r_[self.length, np.nan]
        source = np.r_[np.arange(node_count), 0]
        parent[path[1:]], length[path[1:]] = path[:-1], self.length[path[:-1]]
        source[path[1:]], parent[path[:2]] = path[:-1], node_count
        length[path[:2]] = height, self.length[node] - height
        # A former parent becomes the first child, and the other nodes keep their order.
        starts = np.bincount(path, minlength=node_count)
        level = np.cumsum(starts - np.bincount(self.end[path], minlength=node_count + 1)[:-1])
        level[path[1:]] = 0
        upper = np.r_[path[1:], np.argsort(level, kind="stable")[len(path) - 1 :]]
        upper, lower = np.split(upper, [node_count - self.end[node] + node])
        order = np.concatenate([[node_count], *([lower, upper] if node == 1 else [upper, lower])])
        unsorted = FlatTree(parent, length, np.r_[self.name, np.array([""], object)])
        return unsorted.reorder_nodes(order), source[order]


def list_preorder(parent: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the nodes of a forest in preorder, with siblings and roots sorted by ``keys``."""
    by_parent = np.lexsort((-np.arange(len(parent)), -keys, parent))
    bounds = np.searchsorted(parent[by_parent], np.arange(len(parent) + 1)).tolist()
    children, order = by_parent.tolist(), []
    stack = children[: bounds[0]]
    while stack:
        order.append(node := stack.pop())
        stack += children[bounds[node] : bounds[node + 1]]
    return np.array(order)
