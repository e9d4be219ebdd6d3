//! Strongly connected components by Tarjan's method, in linear time and without recursion.

/// The component of a state that no root leads to.
const UNREACHED: u32 = u32::MAX;

pub(super) struct Components {
    /// Each state's component. Edges lead only to components with the same or a lower number.
    pub(super) of: Vec<u32>,
    /// Whether each state is on a cycle. There must be no edge from a state to itself.
    pub(super) is_on_cycle: Vec<bool>,
}

impl Components {
    /// Of the part of a graph with so many `states` that `roots` lead to.
    pub(super) fn new<I: Iterator<Item = usize>>(
        states: usize,
        roots: impl Iterator<Item = usize>,
        successors: impl Fn(usize) -> I,
    ) -> Self {
        let (mut of, mut is_on_cycle) = (vec![UNREACHED; states], vec![false; states]);
        // The states that have no component yet, and each one's place among them.
        let (mut open, mut place) = (Vec::new(), vec![UNREACHED; states]);
        // Each state on the way from the root, the lowest place that it leads to, and its edges.
        let mut path: Vec<(usize, u32, I)> = Vec::new();
        let mut components = 0;
        for root in roots {
            let mut entered = (place[root] == UNREACHED).then_some(root);
            loop {
                if let Some(state) = entered.take() {
                    place[state] = open.len() as u32;
                    open.push(state);
                    path.push((state, place[state], successors(state)));
                }
                let Some((state, lowest, edges)) = path.last_mut() else {
                    break;
                };
                match edges.next() {
                    Some(next) if place[next] == UNREACHED => entered = Some(next),
                    Some(next) if of[next] == UNREACHED => *lowest = place[next].min(*lowest),
                    Some(_) => {}
                    None => {
                        let (state, lowest) = (*state, *lowest);
                        path.pop();
                        if lowest == place[state] {
                            let has_several = open.len() > lowest as usize + 1;
                            for member in open.drain(lowest as usize..) {
                                (of[member], is_on_cycle[member]) = (components, has_several);
                            }
                            components += 1;
                        } else if let Some(parent) = path.last_mut() {
                            parent.1 = parent.1.min(lowest);
                        }
                    }
                }
            }
        }
        Self { of, is_on_cycle }
    }
}
