//! The neighbours that `broadcast` suggests to each node. A node may talk to any other all the same.

use caplab_core::{ScenarioError, Table};
use serde_json::{Map, Value, json};

#[derive(Clone, Copy)]
pub(super) enum Topology {
    /// Rows of a square, the last of which may be short.
    Grid,
    Line,
    Total,
    /// With so many children for each node, filled level by level.
    Tree(usize),
}

impl Topology {
    pub(super) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let choices = [
            ("grid", Self::Grid),
            ("line", Self::Line),
            ("total", Self::Total),
            ("tree", Self::Tree(2)),
            ("tree2", Self::Tree(2)),
            ("tree3", Self::Tree(3)),
            ("tree4", Self::Tree(4)),
        ];
        top.table("workload")?
            .choice("topology", Self::Grid, choices)
    }

    /// The request that tells it to each of `nodes`.
    pub(super) fn request(self, nodes: &[String]) -> Value {
        let entry = |(position, name): (usize, &String)| {
            let neighbours = self.neighbours(position, nodes.len()).into_iter();
            (name.clone(), neighbours.map(|it| &*nodes[it]).collect())
        };
        json!({"type": "topology", "topology": Map::from_iter(nodes.iter().enumerate().map(entry))})
    }

    /// In Maelstrom's order.
    fn neighbours(self, node: usize, nodes: usize) -> Vec<usize> {
        let candidates = match self {
            Self::Grid => {
                let side = (nodes - 1).isqrt() + 1;
                let (below, above) = (Some(node + side), node.checked_sub(side));
                let right = (node % side + 1 < side).then_some(node + 1);
                let left = (node % side).checked_sub(1).map(|_| node - 1);
                vec![below, above, right, left]
            }
            Self::Line => vec![node.checked_sub(1), Some(node + 1)],
            Self::Total => (0..nodes).map(|it| (it != node).then_some(it)).collect(),
            Self::Tree(width) => {
                let parent = node.checked_sub(1).map(|it| it / width);
                let children = (1..=width).map(|it| Some(node * width + it));
                [parent].into_iter().chain(children).collect()
            }
        };
        (candidates.into_iter().flatten().filter(|it| *it < nodes)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_nodes_have_maelstroms_neighbours() {
        for (topology, expected) in [
            (
                Topology::Grid,
                json!([[3, 1], [4, 2, 0], [1], [0, 4], [1, 3]]),
            ),
            (Topology::Line, json!([[1], [0, 2], [1, 3], [2, 4], [3]])),
            (Topology::Tree(2), json!([[1, 2], [0, 3, 4], [0], [1], [1]])),
            (Topology::Tree(3), json!([[1, 2, 3], [0, 4], [0], [0], [1]])),
        ] {
            let all = Vec::from_iter((0..5).map(|it| topology.neighbours(it, 5)));
            assert_eq!(json!(all), expected);
        }
        assert_eq!(Topology::Total.neighbours(1, 3), [0, 2]);
        assert_eq!(Topology::Grid.neighbours(12, 25), [17, 7, 13, 11]);
        let alone = Topology::Grid.request(&["n0".to_owned()]);
        assert_eq!(alone["topology"], json!({"n0": []}));
    }
}
