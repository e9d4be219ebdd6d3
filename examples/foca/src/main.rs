//! Tests the unmodified `foca` crate, a SWIM membership protocol, over datagrams.

mod member;

use caplab::{Change, Invariant, Seat, Test, env::rpc};
use member::{PORT, Traffic};

const NO_FLOOD: &str = "no-flood";

/// Succeeds if the member beside the client sees every host. So `recovers` means that all do.
async fn see_all(client: &Seat, _number: u64) -> std::io::Result<u64> {
    let member = client.site.address(client.site.host(), PORT);
    let seen: u64 = rpc::call(&client.env, &member, &()).await?;
    if seen < client.site.hosts() as u64 {
        return Err(caplab::refused(format!("it sees only {seen} hosts")));
    }
    Ok(seen)
}

fn test() -> Test {
    let no_flood = Invariant::of_state(NO_FLOOD, |it: &Change<Traffic>| {
        it.now.sent_this_second <= 500
    });
    Test::new("foca")
        .server(member::run)
        .operation("see-all", see_all)
        .invariant(no_flood.demands("No member sends over 500 datagrams in a second."))
}

fn main() -> std::process::ExitCode {
    caplab::main(test())
}

#[test]
#[cfg(not(feature = "fixed"))]
fn members_flood_each_other_in_0_11_0() {
    let sweep = caplab::Sweep::new([test().scenario().unwrap()], 0..200);
    // A flood is millions of datagrams to simulate, so one is enough.
    let sweep = sweep.fail_fast(true).run(|_| {});
    println!("{sweep}");
    let seed = sweep.seeds_that_broke(NO_FLOOD)[0];

    let shrunk = test().shrink(seed, |_, _| {}).unwrap();
    println!("{shrunk}");
    assert_eq!(shrunk.check.name(), NO_FLOOD);
    assert!(shrunk.faults_after < shrunk.faults_before);
    let replay = test().parse(shrunk.file()).unwrap().run(shrunk.result.seed);
    assert!(replay.result().violated(NO_FLOOD));
}

#[test]
#[cfg(feature = "fixed")]
fn every_promise_holds_in_0_12_0() {
    test().sweep(0..200).assert_passed();
}
