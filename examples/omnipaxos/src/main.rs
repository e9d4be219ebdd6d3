//! Tests the unmodified `omnipaxos` crate, as a register on its replicated log.

mod server;

use caplab::{Change, Check, Invariant, Seat, Test, env::rpc};
use server::{CLIENT_PORT, Decided};

const NEVER_FALLS: &str = "decided-never-falls";

/// Writes a value, or with `None` reads, at the server beside the client.
async fn ask(client: &Seat, write: Option<u64>) -> std::io::Result<Option<u64>> {
    let server = client.site.address(client.site.host(), CLIENT_PORT);
    rpc::call(&client.env, &server, &write).await
}

fn test() -> Test {
    // A crash may take a decision that was not saved yet. Nobody has been told of that one.
    let never_falls = Invariant::of_state(NEVER_FALLS, |it: &Change<Decided>| {
        let least = |old: &Decided| if it.restarted { old.saved } else { old.index };
        it.before.map_or(0, least) <= it.now.index
    });
    Test::new("omnipaxos")
        .server(server::run)
        .reports([Check::SingleLeader])
        .register(
            async |client, _key| ask(client, None).await,
            async |client, _key, value| ask(client, Some(value)).await.map(drop),
        )
        .invariant(never_falls.demands("A server's decided index never falls."))
}

fn main() -> std::process::ExitCode {
    caplab::main(test())
}

/// It asserts on the invariant alone, since both versions can fail `recovers`: see the README.
#[test]
fn the_decided_index_falls_in_0_2_3_only() {
    let lock = include_str!("../Cargo.lock");
    let is_buggy = lock.contains("name = \"omnipaxos\"\nversion = \"0.2.3\"");
    let sweep = test().sweep(0..100);
    println!("{sweep}");
    assert_eq!(sweep.unknown, 0);
    let seeds = sweep.seeds_that_broke(NEVER_FALLS);
    assert_eq!(!seeds.is_empty(), is_buggy);
    if is_buggy {
        let shrunk = test().shrink(seeds[0], |_, _| {}).unwrap();
        println!("{shrunk}");
        assert!(shrunk.faults_after < shrunk.faults_before);
        let replay = test().parse(shrunk.file()).unwrap().run(shrunk.result.seed);
        assert!(replay.result().violated(NEVER_FALLS));
    }
}
