//! A depth-first search for a valid order, which remembers where it has been.
//!
//! It walks through the starts and ends of steps, and acts only when it reaches the end of a step
//! that has not taken effect: the *due* step. These rules keep it narrow, and each keeps some valid
//! order if there is one:
//!
//! - A read takes effect as soon as the state fits. It changes nothing, so that costs nothing.
//! - A write hides every pending write and append: they could have come just before it. A hidden
//!   step may be skipped at its end, so subsets of overwritten steps are never enumerated.
//! - A write that is not due, or a timed-out step, takes effect only if the next move depends on it.
//! - Of steps with the same action, the one that ends first goes first.
//! - A configuration is dropped if a known one differs only in having more freedom.
//!
//! The last rule works best if the freer configuration comes first: see [`Order`].

use std::collections::VecDeque;

use super::memo::{Configuration, Memo};
use super::steps::{Action, NEVER, Problem, State, Step, UNSEEN};
use super::timeouts::Timeouts;

pub(super) enum Progress {
    /// There is a valid order.
    Ordered,
    /// There is none, and no order gets past the end of this step.
    Stuck(Step),
    /// The allowance ran out.
    Paused,
}

/// When a search tries the moves that use up a timed-out step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// At once. This finds a valid order soonest. But to show that there is none, it goes over the
    /// same ground again whenever it finds a way to get there with fewer timed-out steps.
    Eager,
    /// Only when no other move is left anywhere, so the cheapest ways come first.
    Thrifty,
}

/// The start or the end of a step.
#[derive(Clone, Copy)]
struct Boundary {
    step: u32,
    slot: u32,
    is_end: bool,
}

#[derive(Clone, Copy)]
enum Move {
    /// The step in this slot takes effect.
    Take(u32),
    /// The due step counts as overwritten.
    Skip,
    /// One of this class of timeouts takes effect.
    Draw(u32),
}

/// A configuration with moves left to try: where its words and its moves begin on their stacks.
struct Fork {
    words: usize,
    moves: usize,
}

pub(super) struct Search {
    order: Order,
    steps: Vec<Step>,
    boundaries: Vec<Boundary>,
    timeouts: Timeouts,
    /// The step in each slot at the current place.
    occupants: Vec<Step>,
    current: Configuration,
    forks: Vec<Fork>,
    saved: Vec<u32>,
    moves: Vec<Move>,
    /// Draws that a thrifty search has put off, oldest first: a class, a length and the words.
    deferred: VecDeque<u32>,
    memo: Memo,
    furthest: usize,
    /// Scratch space: pending slots, and the states that some pending step is waiting for.
    slots: Vec<usize>,
    wanted: Vec<State>,
}

impl Search {
    pub(super) fn new(problem: &Problem, steps: Vec<Step>, order: Order) -> Self {
        let mut positions = Vec::with_capacity(2 * steps.len());
        for (number, step) in steps
            .iter()
            .enumerate()
            .filter(|(_, step)| step.is_certain())
        {
            positions.extend([(step.start, false, number), (step.end, true, number)]);
        }
        positions.sort_unstable_by_key(|&(position, is_end, _)| (position, is_end));
        let mut slot_of = vec![0; steps.len()];
        let (mut free, mut occupants) = (Vec::new(), Vec::new());
        let boundary = |(_, is_end, number): (u32, bool, usize)| {
            if is_end {
                free.push(slot_of[number]);
            } else {
                slot_of[number] = free.pop().unwrap_or_else(|| {
                    occupants.push(steps[number]);
                    occupants.len() as u32 - 1
                });
            }
            Boundary {
                step: number as u32,
                slot: slot_of[number],
                is_end,
            }
        };
        let boundaries = positions.into_iter().map(boundary).collect();
        Self {
            timeouts: Timeouts::new(problem, &steps),
            current: Configuration::new(occupants.len(), problem.initial),
            steps,
            boundaries,
            occupants,
            forks: Vec::new(),
            saved: Vec::new(),
            moves: Vec::new(),
            order,
            deferred: VecDeque::new(),
            memo: Memo::default(),
            furthest: 0,
            slots: Vec::new(),
            wanted: Vec::new(),
        }
    }

    /// The same search from the start in thrifty order, if that is any different.
    pub(super) fn thrifty(&self, problem: &Problem) -> Option<Self> {
        let has_timeouts = !self.timeouts.0.is_empty();
        has_timeouts.then(|| Self::new(problem, self.steps.clone(), Order::Thrifty))
    }

    /// How far into the history it has ever come.
    pub(super) fn furthest(&self) -> usize {
        self.furthest
    }

    /// Searches for about `allowance` more steps, and says how many it took.
    pub(super) fn run(
        &mut self,
        problem: &Problem,
        allowance: u64,
        memo_bytes: usize,
    ) -> (Progress, u64) {
        self.memo.limit(memo_bytes);
        if 4 * self.deferred.len() > memo_bytes {
            self.order = Order::Eager;
        }
        let mut spent = 0;
        while spent < allowance {
            spent += 1;
            let Some(due) = self.advance() else {
                return (Progress::Ordered, spent);
            };
            if self.memo.insert(&self.current, &mut spent) {
                self.fork(problem, due, &mut spent);
            }
            let Some(next) = self.backtrack().or_else(|| self.resume()) else {
                let step = self.steps[self.boundaries[self.furthest].step as usize];
                return (Progress::Stuck(step), spent);
            };
            self.apply(problem, next);
        }
        (Progress::Paused, spent)
    }

    /// Walks on to the next due step, and returns its slot.
    fn advance(&mut self) -> Option<usize> {
        let mut place = self.current.place();
        let due = loop {
            let Boundary { step, slot, is_end } = *self.boundaries.get(place)?;
            let (step, slot) = (self.steps[step as usize], slot as usize);
            if !is_end {
                self.occupants[slot] = step;
                if step.action != Action::Read(self.current.state()) {
                    self.current.begin(slot);
                }
            } else if self.current.is_pending(slot) {
                break slot;
            }
            place += 1;
        };
        self.current.set_place(place);
        self.furthest = self.furthest.max(place);
        let now = self.occupants[due].end;
        self.current
            .forget_counts(|class| self.timeouts.0[class as usize].expires < now);
        Some(due)
    }

    fn is_in_stock(&self, class: usize, now: u32) -> bool {
        *self.timeouts.0[class]
            .starts
            .get(self.current.used(class as u32))
            .unwrap_or(&NEVER)
            < now
    }

    /// Lists the states that pending steps need, and those from which timed-out swaps lead there.
    fn find_wanted(&mut self, now: u32) {
        self.wanted.clear();
        for state in self
            .slots
            .iter()
            .filter_map(|&slot| self.occupants[slot].action.needs())
        {
            if !self.wanted.contains(&state) {
                self.wanted.push(state);
            }
        }
        let mut done = 0;
        while let Some(&state) = self.wanted.get(done) {
            done += 1;
            for class in self.timeouts.making(state) {
                if let Action::Swap(old, _) = self.timeouts.0[class].action
                    && !self.wanted.contains(&old)
                    && self.is_in_stock(class, now)
                {
                    self.wanted.push(old);
                }
            }
        }
    }

    /// Whether `action` is possible now, and could be needed before the due step.
    fn is_useful(&self, problem: &Problem, action: Action, is_certain: bool) -> bool {
        let state = self.current.state();
        let leads_on = |next: State| match problem.prefixes {
            Some(_) => next != UNSEEN,
            None => self.wanted.contains(&next),
        };
        match action {
            Action::Read(_) => false,
            Action::Write(next) => !self.current.is_unobserved() && leads_on(next),
            Action::Swap(old, next) => old == state && (is_certain || leads_on(next)),
            Action::Append(_) => leads_on(after(problem, state, action)),
        }
    }

    /// Saves the current configuration with its moves, if it has any.
    fn fork(&mut self, problem: &Problem, due: usize, spent: &mut u64) {
        let Step {
            action: due_action,
            end: now,
            ..
        } = self.occupants[due];
        self.slots.clear();
        self.slots.extend(self.current.pending());
        self.slots
            .sort_unstable_by_key(|&slot| self.occupants[slot].end);
        self.find_wanted(now);
        *spent += self.slots.len() as u64 / 8;

        let first = self.moves.len();
        let unobserved = self.current.is_unobserved();
        let is_possible = match due_action {
            Action::Read(_) => false,
            Action::Write(_) => !unobserved,
            Action::Swap(old, _) => old == self.current.state(),
            Action::Append(_) => true,
        };
        if self.current.is_hidden(due) && !unobserved {
            self.moves.push(Move::Skip);
        }
        if is_possible {
            self.moves.push(Move::Take(due as u32));
        }
        // Appends differ in whether they are hidden, so equal ones are not interchangeable.
        let is_among = |action: Action, slots: &[usize]| {
            !matches!(action, Action::Append(_))
                && slots
                    .iter()
                    .any(|&slot| self.occupants[slot].action == action)
        };
        for (rank, &slot) in self.slots.iter().enumerate().skip(1) {
            let action = self.occupants[slot].action;
            if self.is_useful(problem, action, true) && !is_among(action, &self.slots[..rank]) {
                self.moves.push(Move::Take(slot as u32));
            }
        }
        let every_class = problem.prefixes.as_ref().map(|_| 0..self.timeouts.0.len());
        let wanted = self.wanted.iter().filter(|_| problem.prefixes.is_none());
        for class in wanted
            .map(|&state| self.timeouts.making(state))
            .chain(every_class)
            .flatten()
        {
            *spent += 1;
            let action = self.timeouts.0[class].action;
            if self.is_in_stock(class, now)
                && self.is_useful(problem, action, false)
                && !is_among(action, &self.slots)
            {
                match self.order {
                    Order::Eager => self.moves.push(Move::Draw(class as u32)),
                    Order::Thrifty => {
                        let words = &self.current.words;
                        self.deferred.extend([class as u32, words.len() as u32]);
                        self.deferred.extend(words);
                    }
                }
            }
        }

        if self.moves.len() > first {
            self.moves[first..].reverse();
            self.forks.push(Fork {
                words: self.saved.len(),
                moves: first,
            });
            self.saved.extend_from_slice(&self.current.words);
        }
    }

    /// Returns to the newest configuration that has a move left, and takes that move off the stack.
    fn backtrack(&mut self) -> Option<Move> {
        let fork = self.forks.last()?;
        let place = self.current.place();
        self.current.words.clear();
        self.current
            .words
            .extend_from_slice(&self.saved[fork.words..]);
        let Fork { words, moves } = *fork;
        self.reseat(place);
        let next = self.moves.pop();
        if self.moves.len() == moves {
            self.saved.truncate(words);
            self.forks.pop();
        }
        next
    }

    /// Goes to the oldest configuration with a draw that was put off, and gives that draw.
    fn resume(&mut self) -> Option<Move> {
        let (class, length) = (self.deferred.pop_front()?, self.deferred.pop_front()?);
        let place = self.current.place();
        self.current.words.clear();
        self.current
            .words
            .extend(self.deferred.drain(..length as usize));
        self.reseat(place);
        Some(Move::Draw(class))
    }

    /// Brings the occupants of the slots from how they were at `before` to the current place.
    fn reseat(&mut self, before: usize) {
        let now = self.current.place();
        let undone = self.boundaries[now.min(before)..before].iter().rev();
        let passed = self.boundaries[before.min(now)..now].iter();
        for boundary in undone
            .filter(|it| it.is_end)
            .chain(passed.filter(|it| !it.is_end))
        {
            self.occupants[boundary.slot as usize] = self.steps[boundary.step as usize];
        }
    }

    fn apply(&mut self, problem: &Problem, next: Move) {
        let due = self.boundaries[self.current.place()].slot;
        let (action, mut unobserved) = match next {
            Move::Skip => return self.current.finish(due as usize),
            Move::Take(slot) => {
                self.current.finish(slot as usize);
                let action = self.occupants[slot as usize].action;
                (action, slot != due && matches!(action, Action::Write(_)))
            }
            Move::Draw(class) => {
                self.current.use_one(class);
                (self.timeouts.0[class as usize].action, true)
            }
        };
        let state = after(problem, self.current.state(), action);
        self.current.set_state(state);
        self.slots.clear();
        self.slots.extend(self.current.pending());
        for &slot in &self.slots {
            match self.occupants[slot].action {
                Action::Read(needed) if needed == state => {
                    self.current.finish(slot);
                    unobserved = false;
                }
                Action::Write(_) | Action::Append(_) if matches!(action, Action::Write(_)) => {
                    self.current.hide(slot)
                }
                _ => {}
            }
        }
        self.current.set_unobserved(unobserved);
    }
}

fn after(problem: &Problem, state: State, action: Action) -> State {
    match (action, &problem.prefixes) {
        (Action::Append(suffix), Some(prefixes)) => prefixes.append(state, suffix),
        _ => action.makes().unwrap_or(state),
    }
}
