//! Streams under code that was written for tokio or futures.

use std::path::Path;

use bytes::BytesMut;
use caplab_env::Env;
use futures::{SinkExt, TryStreamExt, future::join};
use tokio_util::codec::{Framed, LinesCodec};

use super::pair;

in_both_worlds! {
    a_tokio_codec_carries_lines,
    the_halves_of_a_split_stream_work_in_separate_tasks,
    mixing_the_ways_to_read_loses_no_byte,
}

async fn a_tokio_codec_carries_lines(env: Env, _: &Path) {
    let (near, far) = pair(&env).await;
    let lines = ["short".to_owned(), "long ".repeat(9_000), String::new()];
    let mut sink = Framed::new(near, LinesCodec::new());
    let write = async {
        for line in &lines {
            sink.send(line).await.unwrap();
        }
        SinkExt::<String>::close(&mut sink).await.unwrap();
    };
    let read = Framed::new(far, LinesCodec::new()).try_collect::<Vec<_>>();
    assert_eq!(join(write, read).await.1.unwrap(), lines);
}

async fn the_halves_of_a_split_stream_work_in_separate_tasks(env: Env, _: &Path) {
    use futures::{AsyncReadExt, AsyncWriteExt};

    let (near, far) = pair(&env).await;
    env.spawn(async move {
        let (reader, mut writer) = far.split();
        futures::io::copy(reader, &mut writer).await.unwrap();
    });
    let sent: Vec<u8> = (0..300_000u32).map(|it| (it % 251) as u8).collect();
    let ((mut reader, mut writer), bytes) = (near.split(), sent.clone());
    env.spawn(async move {
        writer.write_all(&bytes).await.unwrap();
        writer.close().await.unwrap();
    });
    let mut echoed = Vec::new();
    reader.read_to_end(&mut echoed).await.unwrap();
    assert!(echoed == sent);
}

async fn mixing_the_ways_to_read_loses_no_byte(env: Env, _: &Path) {
    use tokio::io::AsyncReadExt;

    let (mut near, mut far) = pair(&env).await;
    assert_eq!(far.read(&mut [0; 0]).await.unwrap(), 0);
    near.write_all(b"abcdefgh").await.unwrap();
    drop(near);
    let (mut array, mut vector, mut rest) = ([0; 1], vec![0; 1], BytesMut::from(">"));
    assert_eq!(far.read_u8().await.unwrap(), b'a');
    assert_eq!(far.read(&mut array).await.unwrap(), 1);
    assert_eq!(far.read(&mut vector).await.unwrap(), 1);
    assert_eq!([array[0], vector[0]], *b"bc");
    while far.read(&mut rest).await.unwrap() > 0 {}
    assert_eq!(rest, ">defgh");
    assert_eq!(far.read(&mut array[..]).await.unwrap(), 0);
}
