//! Requests and responses.

use std::{
    cell::Cell,
    io::{self, ErrorKind},
    path::Path,
    pin::pin,
};

use caplab_env::{Address, Env, rpc};
use futures::future::{Either, join_all, select};

use super::{MOMENT, listen, on_low_port};

in_both_worlds! {
    handlers_borrow_and_run_concurrently,
    a_refusal_that_a_handler_passes_on_does_not_count_as_unsent,
    a_message_that_is_too_long_or_of_another_type_is_an_error,
    a_taken_port_and_a_timeout_are_io_errors,
}

/// Runs `client` against a server that answers with `handler`.
async fn with_server<Req: serde::de::DeserializeOwned, Resp: serde::Serialize + std::fmt::Debug>(
    env: &Env,
    handler: impl AsyncFn(Req) -> io::Result<Resp>,
    client: impl AsyncFnOnce(&Address),
) {
    let listener = listen(env);
    let address = listener.address().clone();
    let (server, client) = (
        pin!(rpc::serve_on(env, listener, handler)),
        pin!(client(&address)),
    );
    assert!(matches!(select(server, client).await, Either::Right(_)));
}

async fn handlers_borrow_and_run_concurrently(env: Env, _: &Path) {
    let arrived = Cell::new(0);
    let meet = async |number: u64| {
        arrived.update(|it| it + 1);
        while arrived.get() < 3 {
            env.sleep(MOMENT).await;
        }
        Ok((number, arrived.get()))
    };
    let client = async |address: &Address| {
        let calls = [1, 2, 3]
            .iter()
            .map(|it| rpc::call::<u64, (u64, i32)>(&env, address, it));
        let answers = env.timeout(500 * MOMENT, join_all(calls)).await.unwrap();
        let answers = Vec::from_iter(answers.into_iter().map(Result::unwrap));
        assert_eq!(answers, [(1, 3), (2, 3), (3, 3)]);
    };
    with_server(&env, meet, client).await;
}

async fn a_refusal_that_a_handler_passes_on_does_not_count_as_unsent(env: Env, _: &Path) {
    let closed = on_low_port(&env, |it| env.listen(it)).address().clone();
    let forward = async |()| rpc::call::<(), ()>(&env, &closed, &()).await;
    let client = async |address: &Address| {
        let direct = forward(()).await.unwrap_err();
        assert_eq!(direct.kind(), ErrorKind::ConnectionRefused);
        assert!(rpc::was_not_sent(&direct));
        for _ in 0..2 {
            let passed_on = rpc::call::<(), ()>(&env, address, &()).await.unwrap_err();
            assert_eq!(passed_on.kind(), direct.kind());
            assert_eq!(passed_on.to_string(), direct.to_string());
            assert!(!rpc::was_not_sent(&passed_on));
        }
    };
    with_server(&env, &forward, client).await;
}

async fn a_message_that_is_too_long_or_of_another_type_is_an_error(env: Env, _: &Path) {
    let double = async |text: String| Ok(text.repeat(2));
    let client = async |address: &Address| {
        let call = async |length| {
            let answer = rpc::call::<str, String>(&env, address, &"x".repeat(length)).await;
            answer.map_err(|error| (error.kind(), rpc::was_not_sent(&error)))
        };
        let limit = rpc::MAX_MESSAGE_BYTES;
        assert_eq!(call(limit).await, Err((ErrorKind::InvalidData, true)));
        assert_eq!(call(limit / 2).await, Err((ErrorKind::InvalidData, false)));
        let mistyped = rpc::call::<u8, String>(&env, address, &9).await;
        assert_eq!(mistyped.unwrap_err().kind(), ErrorKind::InvalidData);
        assert_eq!(call(1).await.unwrap(), "xx");
    };
    with_server(&env, double, client).await;
}

async fn a_taken_port_and_a_timeout_are_io_errors(env: Env, _: &Path) {
    let silent = listen(&env);
    let served = rpc::serve(&env, silent.address(), async |()| Ok(())).await;
    assert_eq!(served.unwrap_err().kind(), ErrorKind::AddrInUse);
    let call = async || -> io::Result<()> {
        env.timeout(MOMENT, rpc::call(&env, silent.address(), &()))
            .await?
    };
    let error = call().await.unwrap_err();
    assert_eq!(
        (error.kind(), rpc::was_not_sent(&error)),
        (ErrorKind::TimedOut, false)
    );
}
