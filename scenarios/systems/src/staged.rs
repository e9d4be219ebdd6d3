//! Shows invariants a server that a test has made up.

use std::{future::pending, io, time::Duration};

use caplab_core::{Invariant, Site, Test};
use caplab_env::Env;

/// The checks that are violated when one host runs `server` as `service`, with no fault.
pub(crate) fn violations(
    service: &'static str,
    invariants: impl IntoIterator<Item = Invariant>,
    server: impl AsyncFn(Env, Site) + Send + Sync + 'static,
) -> Vec<String> {
    let test = Test::new(service)
        .server(async move |env, site| {
            server(env, site).await;
            pending::<io::Result<()>>().await
        })
        .operation("idle", async |_, _| io::Result::Ok(0))
        .hosts(1)
        .faults([])
        .duration(Duration::from_secs(2));
    let run = invariants.into_iter().fold(test, Test::invariant).run(0);
    let violated = run.result().checks.iter().filter(|it| it.is_violated());
    violated.map(|it| it.name.to_string()).collect()
}
