//! What a simulated client operation costs, in messages of a bare ping-pong over madsim's own TCP;
//! how the whole stack compares with an empty ping-pong in turmoil; and how a long sweep's memory
//! grows.

use std::{collections::BTreeMap, error::Error, net::SocketAddr, time::Duration};

use caplab::Sweep;
use caplab_bench::{cpu_time, peak_megabytes, plain_chaos};
use madsim::{
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The three are measured by turns, so that a change in the machine's speed hits both.
const ROUNDS: u64 = 10;
const MESSAGES_A_ROUND: u64 = 400_000;
const TURMOIL_MESSAGES_A_ROUND: u64 = 100_000;

async fn exchange(
    stream: &mut (impl AsyncReadExt + AsyncWriteExt + Unpin),
    serves: bool,
    messages: u64,
) -> std::io::Result<()> {
    let mut message = [0; 64];
    for turn in 0..messages {
        if serves == (turn % 2 == 0) {
            stream.read_exact(&mut message).await?;
        } else {
            stream.write_all(&message).await?;
            stream.flush().await?;
        }
    }
    Ok(())
}

fn turmoil_ping_pong() -> turmoil::Result {
    // One tick for each message is turmoil's best case.
    let tick = Duration::from_millis(1);
    let mut world = turmoil::Builder::new()
        .simulation_duration(Duration::MAX)
        .min_message_latency(tick)
        .max_message_latency(tick)
        .build();
    world.host("server", || async {
        let listener = turmoil::net::TcpListener::bind("0.0.0.0:1").await?;
        let (mut stream, _) = listener.accept().await?;
        exchange(&mut stream, true, TURMOIL_MESSAGES_A_ROUND).await?;
        std::future::pending().await
    });
    world.client("client", async {
        let mut stream = turmoil::net::TcpStream::connect("server:1").await?;
        Ok(exchange(&mut stream, false, TURMOIL_MESSAGES_A_ROUND).await?)
    });
    world.run()
}

fn ping_pong() -> Result<(), Box<dyn Error>> {
    let runtime = Runtime::new();
    let address = SocketAddr::from(([10, 0, 0, 1], 1));
    let server = runtime.create_node().ip(address.ip()).build();
    let client = runtime.create_node().ip([10, 0, 0, 2].into()).build();
    let exchange = async |mut stream: TcpStream, serves: bool| {
        exchange(&mut stream, serves, MESSAGES_A_ROUND).await?;
        std::io::Result::Ok(stream)
    };
    let serving = server.spawn(async move {
        exchange(TcpListener::bind(address).await?.accept().await?.0, true).await
    });
    let calling = client.spawn(async move {
        madsim::time::sleep(Duration::from_secs(1)).await;
        exchange(TcpStream::connect(address).await?, false).await
    });
    runtime.block_on(async {
        let _streams = (calling.await??, serving.await??);
        Ok(())
    })
}

pub(crate) fn measure(seeds: u64) -> Result<(), Box<dyn Error>> {
    let scenario = plain_chaos("activemq-chaos")?;
    let [mut bare, mut turmoil, mut full] = [Duration::ZERO; 3];
    let (mut operations, mut messages, mut simulated, mut not_passed) = (0, 0, 0.0, 0);
    let mut probes = BTreeMap::<_, u64>::new();
    for round in 0..ROUNDS {
        let (outcome, time) = cpu_time(ping_pong);
        outcome?;
        bare += time;
        let (outcome, time) = cpu_time(turmoil_ping_pong);
        outcome?;
        turmoil += time;
        let share = seeds * round / ROUNDS..seeds * (round + 1) / ROUNDS;
        let (result, time) = cpu_time(|| Sweep::new([scenario.clone()], share.clone()).run(|_| {}));
        full += time;
        operations += result.ops.total();
        messages += result.messages;
        simulated += result.simulated_s;
        not_passed += result.failed.len() as u64 + result.unknown;
        for run in result.failed.iter().chain(&result.undecided) {
            println!("seed {} did not pass: {}", run.seed, run.summary);
        }
        for (probe, count) in result.probes {
            *probes.entry(probe).or_default() += count;
        }
        println!(
            "after {:>6} seeds: peak memory {:.0} MB",
            share.end,
            peak_megabytes()?
        );
    }
    let per_message = bare.as_secs_f64() / (ROUNDS * MESSAGES_A_ROUND) as f64;
    let (seconds, per_operation) = (full.as_secs_f64(), full.as_secs_f64() / operations as f64);
    println!("seeds that did not pass: {not_passed}");
    probes.retain(|_, count| *count == 0);
    println!("rare paths never reached: {:?}", probes.keys());
    println!("a bare message:     {:7.2} µs of CPU", per_message * 1e6);
    println!("a client operation: {:7.2} µs of CPU", per_operation * 1e6);
    println!("ratio:              {:7.1}", per_operation / per_message);
    println!(
        "a CPU-second runs {:.1} seeds, {:.0} operations, {:.0} messages and {:.0} simulated seconds",
        seeds as f64 / seconds,
        operations as f64 / seconds,
        messages as f64 / seconds,
        simulated / seconds,
    );
    let turmoil_messages = (ROUNDS * TURMOIL_MESSAGES_A_ROUND) as f64;
    println!(
        "turmoil moves {:.0} messages",
        turmoil_messages / turmoil.as_secs_f64()
    );
    Ok(())
}
