//! What the trace keeps of the content of messages.

use std::{cell::Cell, future::poll_fn};

use caplab_env::{Address, Connections, frame::Framed};
use caplab_sim::{Trace, simulate};

use crate::options;

/// Sends a message in each way there is. Gives how many summaries were made, and the trace.
fn send_each_way(detail: bool) -> (u32, Trace) {
    let mut options = options(1);
    options.detail = detail;
    let (made, trace) = simulate(options, async |world| {
        let (env, made) = (world.client(0), Cell::new(0));
        let summary = |text: &str| {
            made.update(|it| it + 1);
            text.to_owned()
        };
        let listener = env.listen(&Address::new("127.0.0.1", 0)).unwrap();
        let mut stream = env.connect(listener.address()).await.unwrap();
        stream.label("plain");
        stream.label_with("stream", || summary("two\nlines"));
        let mut framed = Framed::new(stream, 9);
        let long = || summary(&"é".repeat(401));
        framed.send_with("framed", &1, long).await.unwrap();
        let mut hub = Connections::new(&env);
        let id = hub.connect(listener.address());
        poll_fn(|context| hub.poll_event(context)).await;
        hub.send_frame_with(id, "hub", &2, || summary(&"é".repeat(400)));
        hub.flush();
        made.get()
    });
    (made.unwrap(), trace)
}

#[test]
fn a_summary_is_one_short_line() {
    let (_, trace) = send_each_way(true);
    let messages = Vec::from_iter(trace.messages.iter());
    let kept = messages.iter().map(|it| (it.name, it.summary.as_deref()));
    assert_eq!(
        Vec::from_iter(kept),
        [
            ("plain", None),
            ("stream", Some("two lines")),
            ("framed", Some(&*("é".repeat(399) + "…"))),
            ("hub", Some(&*"é".repeat(400))),
        ]
    );
}

#[test]
fn a_run_without_detail_makes_no_summary_and_is_the_same_run() {
    let [(made, brief), (made_in_detail, detailed)] = [false, true].map(send_each_way);
    assert_eq!((made, made_in_detail), (0, 3));
    assert_eq!(
        (brief.digest, brief.message_count),
        (detailed.digest, detailed.message_count)
    );
}
