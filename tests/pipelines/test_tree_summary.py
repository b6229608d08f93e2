"""The warnings about the trees of a job."""

from skbio import TreeNode

from gapmend.imputation.flat_tree import FlatTree
from gapmend.pipelines.reporting.phylo.tree_summary import summarise_trees


def test_each_outgroup_warning_is_given_once_with_a_count():
    texts = ["(x:1,(a:1,b:1):1);", "(y:1,z:1);", *(f"(c{n}:1,d{n}:1);" for n in range(12))]
    trees = [FlatTree.from_nodes(TreeNode.read([text])) for text in texts]
    assert summarise_trees(trees, {"x", "y", "z"}, None, 0).warnings == [
        "The outgroup cannot root 1 of the 14 trees (tree 2), with no other taxa.",
        "The outgroup cannot root 12 of the 14 trees (trees 3, 4, 5, 6, 7 and 7 more), "
        "with none of its taxa.",
    ]
