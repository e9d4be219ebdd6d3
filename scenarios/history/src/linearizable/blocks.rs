//! The fast path, for values that were written only once.
//!
//! Such a value's write, its reads, the compare-and-set that replaced it, that value's reads and so
//! on form a *block*: in any valid order they stand together, in that sequence. Block A must precede
//! block B if some step of A ended before some step of B began, and the blocks can be ordered unless
//! two of them must each precede the other. That takes one sort. It is Gibbons and Korach's test
//! for reads and writes, extended to compare-and-set.

use super::steps::{Action, NEVER, Problem, State, Step, UNSEEN};

/// Steps that contradict each other.
pub(super) enum Conflict {
    /// The step found a value that nobody wrote.
    Unwritten(Step),
    /// `earlier` must take effect before `later`, which ended before it began.
    Backwards { earlier: Step, later: Step },
    /// Two swaps replaced a value that was written once.
    Fork(Step, Step),
    /// All of `inner` must come after a step of `outer`, and before another.
    Interleaved { outer: Box<Block>, inner: Block },
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    /// Its write; for the initial value, a step at position 0 that is no operation.
    pub(super) root: Step,
    pub(super) first_to_end: Step,
    pub(super) last_to_start: Step,
}

impl Block {
    fn new(root: Step) -> Self {
        Self {
            root,
            first_to_end: root,
            last_to_start: root,
        }
    }

    fn include(&mut self, step: Step) {
        if step.end < self.first_to_end.end {
            self.first_to_end = step;
        }
        if step.start > self.last_to_start.start {
            self.last_to_start = step;
        }
    }

    /// Appends steps that may come in any order among themselves, but after all before them.
    fn extend(&mut self, steps: impl Iterator<Item = Step>) -> Result<(), Conflict> {
        let earlier = self.last_to_start;
        for later in steps {
            if later.end < earlier.start {
                return Err(Conflict::Backwards { earlier, later });
            }
            self.include(later);
        }
        Ok(())
    }

    /// Whether it must last from `first_to_end` until `last_to_start`; if not, an instant will do.
    fn is_long(&self) -> bool {
        self.first_to_end.end < self.last_to_start.start
    }
}

/// For each state, how many steps make it and which steps need it.
struct Uses<'a> {
    steps: &'a [Step],
    makers: Vec<u32>,
    first_user: Vec<u32>,
    next_user: Vec<u32>,
}

impl<'a> Uses<'a> {
    fn new(problem: &'a Problem) -> Self {
        let mut uses = Self {
            steps: &problem.steps,
            makers: vec![0; problem.states],
            first_user: vec![NEVER; problem.states],
            next_user: vec![NEVER; problem.steps.len()],
        };
        uses.makers[problem.initial as usize] = 1;
        for (place, step) in problem.steps.iter().enumerate().rev() {
            if let Some(state) = step.action.makes() {
                uses.makers[state as usize] += 1;
            }
            if let Some(state) = step.action.needs() {
                uses.next_user[place] =
                    std::mem::replace(&mut uses.first_user[state as usize], place as u32);
            }
        }
        uses
    }

    fn users(&self, state: State) -> impl Iterator<Item = usize> {
        let link = |place: u32| (place != NEVER).then_some(place as usize);
        std::iter::successors(link(self.first_user[state as usize]), move |&place| {
            link(self.next_user[place])
        })
    }

    /// Whether `state`, and every state that swaps lead to from it, has one maker.
    fn is_unambiguous(&self, state: State, work: &mut Vec<State>) -> bool {
        work.clear();
        work.push(state);
        while let Some(state) = work.pop() {
            if state != UNSEEN && self.makers[state as usize] > 1 {
                return false;
            }
            work.extend(
                self.users(state)
                    .filter_map(|place| self.steps[place].action.makes()),
            );
        }
        true
    }

    /// The block that begins with `root`, whose other steps are marked in `taken`.
    fn block(&self, root: Step, taken: &mut [bool]) -> Result<Block, Conflict> {
        let mut block = Block::new(root);
        let mut maker = Some(root);
        while let Some(state) = maker.take().and_then(|step| step.action.makes()) {
            for place in self.users(state) {
                taken[place] = true;
                let step = self.steps[place];
                if step.action.makes().is_some()
                    && let Some(other) = maker.replace(step)
                {
                    return Err(Conflict::Fork(other, step));
                }
            }
            let users = self.users(state).map(|place| self.steps[place]);
            block.extend(users.filter(|step| step.action.makes().is_none()))?;
            block.extend(maker.into_iter())?;
        }
        Ok(block)
    }
}

/// Returns a smaller problem with the same answer, or no steps at all if the answer is yes.
pub(super) fn reduce(problem: &Problem) -> Result<Vec<Step>, Conflict> {
    let uses = Uses::new(problem);
    let unwritten = |step: &&Step| {
        step.is_certain()
            && step
                .action
                .needs()
                .is_some_and(|state| uses.makers[state as usize] == 0)
    };
    if let Some(step) = problem.steps.iter().find(unwritten) {
        return Err(Conflict::Unwritten(*step));
    }

    let mut blocks = Vec::new();
    let mut taken = vec![false; problem.steps.len()];
    let mut work = Vec::new();
    if uses.is_unambiguous(problem.initial, &mut work) {
        let root = Step {
            start: 0,
            end: 0,
            action: Action::Write(problem.initial),
            operation: NEVER,
        };
        blocks.push(uses.block(root, &mut taken)?);
    }
    for (place, step) in problem.steps.iter().enumerate() {
        if let Action::Write(state) = step.action
            && uses.is_unambiguous(state, &mut work)
        {
            taken[place] = true;
            blocks.push(uses.block(*step, &mut taken)?);
        }
    }
    find_interleaving(&blocks)?;

    let untaken = problem.steps.iter().zip(taken).filter(|(_, taken)| !taken);
    let mut rest: Vec<_> = untaken.map(|(step, _)| *step).collect();
    if !rest.is_empty() {
        blocks.iter().for_each(|block| summarise(block, &mut rest));
        rest.sort_unstable_by_key(|step| step.start);
    }
    Ok(rest)
}

fn find_interleaving(blocks: &[Block]) -> Result<(), Conflict> {
    let mut long: Vec<_> = blocks.iter().filter(|block| block.is_long()).collect();
    long.sort_by_cached_key(|block| block.first_to_end.end);
    for pair in long.windows(2) {
        if pair[1].first_to_end.end < pair[0].last_to_start.start {
            return Err(Conflict::Interleaved {
                outer: Box::new(*pair[0]),
                inner: *pair[1],
            });
        }
    }
    let beginnings: Vec<_> = long.iter().map(|block| block.first_to_end.end).collect();
    for inner in blocks.iter().filter(|block| !block.is_long()) {
        let before = beginnings.partition_point(|&beginning| beginning < inner.last_to_start.start);
        if let Some(outer) = long[..before].last()
            && inner.first_to_end.end < outer.last_to_start.start
        {
            return Err(Conflict::Interleaved {
                outer: Box::new(**outer),
                inner: *inner,
            });
        }
    }
    Ok(())
}

/// Adds one or two steps that constrain other steps exactly as the whole block does.
fn summarise(block: &Block, steps: &mut Vec<Step>) {
    let (start, end) = (block.last_to_start.start, block.first_to_end.end);
    match block.root.action {
        Action::Write(state) if block.is_long() => {
            if end > 0 {
                steps.push(Step {
                    start: end,
                    end,
                    ..block.root
                });
            }
            steps.push(Step {
                end: start,
                action: Action::Read(state),
                ..block.last_to_start
            });
        }
        _ if end > 0 => steps.push(Step {
            start,
            end,
            action: Action::Write(UNSEEN),
            ..block.root
        }),
        _ => {}
    }
}
