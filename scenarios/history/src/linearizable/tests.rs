use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::script::script;
use crate::{Completion, Value, register};

const PATHS: [(bool, Order); 3] = [
    (true, Order::Eager),
    (false, Order::Eager),
    (false, Order::Thrifty),
];

/// The state after `operation`, if it is possible: the models as their documentation words them.
fn apply(state: &Value, operation: Operation) -> Option<Value> {
    let argument = operation.argument();
    match operation.f() {
        "read" => (!operation.is_ok() || operation.value() == state).then(|| state.clone()),
        "write" => Some(argument.clone()),
        "append" => Some(format!("{}{}", state.as_text()?, argument.as_text()?).into()),
        _ => argument
            .as_pair()
            .filter(|(old, _)| *old == state)
            .map(|(_, new)| new.clone()),
    }
}

/// Tries every order of every subset of the operations that has all the successful ones.
fn brute_force(state: &Value, left: &[Operation]) -> bool {
    let first_end = left.iter().map(Operation::end).min().unwrap_or(usize::MAX);
    first_end == usize::MAX
        || (0..left.len())
            .filter(|&next| left[next].start() < first_end)
            .any(|next| {
                let rest = [&left[..next], &left[next + 1..]].concat();
                apply(state, left[next]).is_some_and(|state| brute_force(&state, &rest))
            })
}

#[derive(Clone, Copy, Debug)]
enum Values {
    Unique,
    UniqueWithDeletes,
    Few,
    Strings,
}

/// Runs clients against a true register, as `choices` decide. One result in `honesty` is made up.
fn simulate(values: Values, clients: usize, honesty: usize, choices: &[[u8; 4]]) -> History {
    let mut history = History::new();
    let mut state = if matches!(values, Values::Strings) {
        "".into()
    } else {
        Value::Nil
    };
    let mut past = vec![state.clone()];
    let mut flights: Vec<_> = (0..clients).map(|_| None).collect();
    for (time, choice) in choices.iter().enumerate() {
        let [client, what, which, luck] = choice.map(usize::from);
        let client = client % clients;
        let recent = past[past.len() - 1 - which % past.len().min(3)].clone();
        let lies = honesty > 0 && luck % honesty == 0;
        flights[client] = match flights[client].take() {
            None => {
                let new: Value = match values {
                    Values::UniqueWithDeletes if luck % 3 == 0 => Value::Nil,
                    Values::Unique | Values::UniqueWithDeletes => time.into(),
                    Values::Few => (luck % 3).into(),
                    Values::Strings => ["a", "b", "ab", ""][luck % 4].into(),
                };
                let (f, argument) = match (what % 8, values) {
                    (0..3, _) => ("read", Value::Nil),
                    (3..6, Values::Strings) => ("append", new),
                    (3..5, _) | (6, Values::Strings) => ("write", new),
                    _ => ("cas", Value::pair(recent, new)),
                };
                let place = history.operations().len();
                Some((
                    history.invoke(time as u64, client as u32, f, (), argument),
                    place,
                    None,
                ))
            }
            Some((ticket, _, _)) if what % 8 == 0 => {
                history.complete(ticket, time as u64, Completion::info("timeout"));
                None
            }
            Some((ticket, place, None)) => {
                let operation = history.operations().nth(place).unwrap();
                let next = apply(&state, operation);
                let end = match &next {
                    _ if operation.f() == "read" => {
                        Completion::ok().value(if lies { recent } else { state.clone() })
                    }
                    None if !lies => Completion::fail("mismatch"),
                    _ => Completion::ok(),
                };
                if let Some(next) = next.filter(|next| *next != state) {
                    past.push(next.clone());
                    if !lies {
                        state = next;
                    }
                }
                Some((ticket, place, Some(end)))
            }
            Some((ticket, _, Some(end))) => {
                history.complete(ticket, time as u64, end);
                None
            }
        };
    }
    history
}

fn model(values: Values) -> Model {
    if matches!(values, Values::Strings) {
        Model::Kv
    } else {
        Model::CasRegister
    }
}

fn any_values() -> impl Strategy<Value = Values> {
    prop::sample::select(
        &[
            Values::Unique,
            Values::UniqueWithDeletes,
            Values::Few,
            Values::Strings,
        ][..],
    )
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config(20_000))]

    #[test]
    fn both_paths_agree_with_brute_force(
        values in any_values(),
        clients in 1..6usize,
        honesty in 1..5usize,
        choices in prop::collection::vec(any::<[u8; 4]>(), 10..36),
    ) {
        let history = simulate(values, clients, honesty, &choices);
        let effective = |operation: &Operation| operation.is_ok() || operation.outcome() == Kind::Info && operation.f() != "read";
        let operations: Vec<_> = history.operations().filter(effective).collect();
        let mut initial = if matches!(values, Values::Strings) { "".into() } else { Value::Nil };
        // Now and then it starts with a value that is also written.
        if let Some(write) = operations.iter().rfind(|it| it.f() == "write" && choices[0][0] % 4 == 0) {
            initial = write.argument().clone();
        }
        let expected = if brute_force(&initial, &operations) { "held" } else { "violated" };
        for (use_blocks, order) in PATHS {
            prop_assert_eq!(decide(&history, model(values), &initial, Limits::default(), use_blocks, order).name(), expected);
        }
    }
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn a_true_register_passes_every_check(
        values in any_values(),
        clients in 1..9usize,
        choices in prop::collection::vec(any::<[u8; 4]>(), 300),
    ) {
        let history = simulate(values, clients, 0, &choices);
        for (use_blocks, order) in PATHS {
            prop_assert_eq!(decide(&history, model(values), &Value::Nil, Limits::steps(10_000_000), use_blocks, order), Finding::Held);
        }
        if model(values) == Model::CasRegister {
            prop_assert_eq!(register::monotonic_reads(&history), Finding::Held);
            prop_assert_eq!(register::read_your_writes(&history), Finding::Held);
            prop_assert_eq!(register::staleness(&history).stale, 0);
        }
    }
}

fn witness(model: Model, text: &str) -> String {
    linearizable(&script(text), model, Limits::default())
        .witness()
        .expect("a violation")
        .to_string()
}

#[test]
fn a_stale_read_is_shown_by_three_operations() {
    assert_eq!(
        witness(
            Model::CasRegister,
            "0 does write 1; 1 does read 1; 0 does write 2; 0 does write 3; 1 does read 1"
        ),
        "At 0.0100 s, the read of 1 is impossible: its value was gone before it began. It goes back to the write of 1, \
         which had taken effect by 0.0020 s; the write of 2 came after that, and had taken effect by 0.0060 s.\n  \
         process 0: write 1, from 0.0010 s to 0.0020 s, ok\n  \
         process 0: write 2, from 0.0050 s to 0.0060 s, ok\n  \
         process 1: read 1, from 0.0090 s to 0.0100 s, ok"
    );
}

#[test]
fn each_kind_of_violation_names_its_cause() {
    for (text, cause) in [
        (
            "0 invoke write 1; 0 fail write 1; 1 does read 1",
            "wrote that value",
        ),
        (
            "1 does read 1; 0 does write 1",
            "can only come after the write of 1",
        ),
        (
            "0 does write 1; 0 does cas [1,2]; 1 does read 1",
            "the read of 1 is impossible: the cas from 1 to 2 had replaced",
        ),
        (
            "0 does write 1; 0 does cas [1,2]; 1 does cas [1,3]",
            "replaced the same value",
        ),
        (
            "0 does write 1; 0 does write 1; 0 does write 2; 1 does read 1",
            "the write of 2 had ended",
        ),
        (
            "0 does write 1; 2 invoke write 1; 0 does cas [1,2]; 0 does cas [1,2]; 0 does cas [1,2]",
            "no order",
        ),
    ] {
        let witness = witness(Model::CasRegister, text);
        assert!(witness.contains(cause), "{witness}");
    }
    assert!(
        witness(Model::Mutex, "0 does acquire; 1 does acquire")
            .contains("the acquire by process 1")
    );
}

#[test]
fn keys_are_independent() {
    let history = script("0 does write 1 7; 0 does write 2 8; 1 does read 1 7");
    assert_eq!(
        linearizable(&history, Model::CasRegister, Limits::default()),
        Finding::Held
    );
}

#[test]
fn only_the_search_has_a_limit() {
    let repeated = script("0 does write 1; 0 does write 2; 0 does write 1; 0 does read 1");
    let unique = script("0 does write 1; 0 does cas [1,2]; 0 does read 2");
    for limits in [Limits::steps(1), Limits::time(Duration::ZERO)] {
        assert_eq!(
            linearizable(&repeated, Model::CasRegister, limits).name(),
            "unknown"
        );
        assert_eq!(
            linearizable(&unique, Model::CasRegister, limits),
            Finding::Held
        );
    }
}

#[test]
fn a_failed_write_whose_value_was_read_is_in_the_witness() {
    let history = script("0 invoke write 7; 0 fail write 7; 1 does read 7");
    let finding = linearizable(&history, Model::CasRegister, Limits::steps(1_000));
    let witness = finding.witness().unwrap();
    assert!(witness.summary.contains("Only the write of 7"), "{witness}");
    assert_eq!(witness.operations[0].outcome, crate::Kind::Fail);
}
