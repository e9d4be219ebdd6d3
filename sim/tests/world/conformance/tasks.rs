//! The clock, random numbers and tasks.

use std::{cell::Cell, path::Path, rc::Rc, time::Duration};

use caplab_env::{Aborted, Env};

use super::MOMENT;

in_both_worlds! {
    time_passes_and_timeouts_fire,
    tasks_run_and_random_numbers_vary,
    a_handle_gives_the_output_of_its_task,
    an_aborted_task_lets_go_of_what_it_holds,
}

async fn time_passes_and_timeouts_fire(env: Env, _: &Path) {
    let (start, wall) = (env.now(), env.wall_clock());
    env.sleep(MOMENT).await;
    assert!(env.now() - start >= MOMENT && env.wall_clock() > wall);
    assert!(
        env.timeout(MOMENT, std::future::pending::<()>())
            .await
            .is_err()
    );
    assert_eq!(env.timeout(Duration::ZERO, async { 7 }).await, Ok(7));
    // A timer that was set for later must still fire for an earlier deadline.
    let (mut timer, start) = (env.timer(), env.now());
    assert!(
        env.timeout(MOMENT, timer.until(start + 10_000 * MOMENT))
            .await
            .is_err()
    );
    timer.until(start + 2 * MOMENT).await;
    assert!((2 * MOMENT..5_000 * MOMENT).contains(&(env.now() - start)));
}

async fn tasks_run_and_random_numbers_vary(env: Env, _: &Path) {
    let drawn = Rc::new(Cell::new(None));
    let (inner, slot) = (env.clone(), drawn.clone());
    env.spawn(async move { slot.set(Some(inner.random())) });
    env.sleep(MOMENT).await;
    assert_ne!(drawn.get().unwrap(), env.random());
    assert!((0..100).all(|_| env.random_below(3) < 3));
}

async fn a_handle_gives_the_output_of_its_task(env: Env, _: &Path) {
    let inner = env.clone();
    let slow = env.spawn(async move {
        inner.sleep(MOMENT).await;
        Rc::new(1)
    });
    let quick = env.spawn(async { 2 });
    assert_eq!(slow.await, Ok(Rc::new(1)));
    quick.abort();
    assert_eq!(quick.await, Ok(2));
}

async fn an_aborted_task_lets_go_of_what_it_holds(env: Env, _: &Path) {
    for has_started in [false, true] {
        let polls = Rc::new(Cell::new(0));
        let held = polls.clone();
        let task = env.spawn(async move {
            held.set(1);
            std::future::pending::<()>().await;
            held.set(2);
        });
        if has_started {
            env.sleep(MOMENT).await;
        }
        task.abort();
        assert_eq!(task.await, Err(Aborted));
        assert_eq!(Rc::try_unwrap(polls), Ok(Cell::new(has_started.into())));
    }
}

#[test]
#[should_panic = "the canary"]
fn awaiting_a_real_task_does_not_hide_its_panic() {
    let main = async |env: Env| env.spawn(async { panic!("the canary") }).await;
    drop(caplab_env::real::run(main));
}
