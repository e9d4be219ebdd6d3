//! The clock, random numbers and tasks.

use std::{cell::Cell, path::Path, rc::Rc, time::Duration};

use caplab_env::Env;

use super::MOMENT;

in_both_worlds! {
    time_passes_and_timeouts_fire,
    tasks_run_and_random_numbers_vary,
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
