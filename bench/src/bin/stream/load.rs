//! One produce request, encoded once and sent many times, so that the client costs almost nothing.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    thread,
    time::Instant,
};

use bytes::BytesMut;
use caplab_env::Address;
use caplab_kafka::{
    batch::Builder,
    messages::{
        ProduceRequest, ProduceResponse,
        produce_request::{PartitionProduceData, TopicProduceData},
    },
    wire,
};

use crate::{Outcome, broker::TOPIC};

const VERSION: i16 = 8;
/// Unanswered requests: what Kafka's clients allow an idempotent producer.
const WINDOW: usize = 5;
const COPY_BUFFER: usize = 256 << 10;

pub(crate) struct Load {
    frame: BytesMut,
    records_per_frame: usize,
    frames: usize,
}

impl Load {
    pub(crate) fn new((record, batch): (usize, usize), total: usize) -> Outcome<Self> {
        let (mut builder, records_per_frame) = (Builder::default(), batch / record);
        let now = std::time::UNIX_EPOCH.elapsed()?.as_millis() as i64;
        for number in 0..records_per_frame {
            builder.push(now, None, Some(&vec![number as u8; record]));
        }
        let partition = PartitionProduceData::default().with_records(Some(builder.finish(None)));
        let topic = TopicProduceData::default()
            .with_name(wire::text(TOPIC))
            .with_partition_data(vec![partition]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(60_000)
            .with_topic_data(vec![topic]);
        let mut frame = BytesMut::new();
        wire::put_request(&mut frame, 0, &wire::text("bench"), VERSION, &request)?;
        Ok(Self {
            frame,
            records_per_frame,
            frames: total / (records_per_frame * record),
        })
    }

    pub(crate) fn records(&self) -> usize {
        self.frames * self.records_per_frame
    }

    pub(crate) fn megabytes(&self) -> f64 {
        (self.frames * self.frame.len()) as f64 / 1e6
    }

    /// The seconds until a broker has acknowledged it all.
    pub(crate) fn produce(&self, broker: &Address) -> Outcome<f64> {
        let mut socket = TcpStream::connect((broker.host(), broker.port()))?;
        socket.set_nodelay(true)?;
        let (mut responses, start) = (BufReader::new(socket.try_clone()?), Instant::now());
        for turn in 0..self.frames + WINDOW {
            if turn >= WINDOW {
                await_acknowledgement(&mut responses)?;
            }
            if turn < self.frames {
                socket.write_all(&self.frame)?;
            }
        }
        Ok(start.elapsed().as_secs_f64())
    }

    /// The seconds until a thread that only reads and writes has put it all in a file. If it
    /// `syncs`, it does so after each write.
    pub(crate) fn copy(&self, path: &Path, syncs: bool) -> Outcome<f64> {
        let (listener, mut file) = (TcpListener::bind("127.0.0.1:0")?, File::create(path)?);
        let mut socket = TcpStream::connect(listener.local_addr()?)?;
        socket.set_nodelay(true)?;
        let (mut accepted, start) = (listener.accept()?.0, Instant::now());
        let copier = thread::spawn(move || -> io::Result<()> {
            let mut buffer = vec![0; COPY_BUFFER];
            loop {
                match accepted.read(&mut buffer)? {
                    0 => return Ok(()),
                    length => file.write_all(&buffer[..length])?,
                }
                if syncs {
                    file.sync_data()?;
                }
            }
        });
        (0..self.frames).try_for_each(|_| socket.write_all(&self.frame))?;
        drop(socket);
        copier.join().expect("the copier does not panic")?;
        let seconds = start.elapsed().as_secs_f64();
        fs::remove_file(path)?;
        Ok(seconds)
    }
}

fn await_acknowledgement(responses: &mut impl Read) -> Outcome<()> {
    let mut length = [0; 4];
    responses.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    responses.read_exact(&mut frame)?;
    let (_, response): (_, ProduceResponse) = wire::decode_response(frame.into(), VERSION)?;
    let mut partitions = response
        .responses
        .iter()
        .flat_map(|it| &it.partition_responses);
    let answer = partitions.next().ok_or("a response is empty")?;
    Ok(wire::check(answer.error_code)?)
}
