use kafka_protocol::records::RecordBatchDecoder;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

type Sent = (u32, Option<Vec<u8>>, Option<Vec<u8>>);

fn build(records: &[Sent]) -> Vec<u8> {
    let mut builder = Builder::default();
    for (time, key, value) in records {
        builder.push((*time >> 1).into(), key.as_deref(), value.as_deref());
    }
    builder.finish(Some(Sequence::new(7, 1, 40))).into()
}

fn sample() -> Vec<u8> {
    build(&[(8, None, Some(vec![1; 9])), (2, Some(vec![2]), None)])
}

fn with_a_right_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    let crc = crc32c::crc32c(&bytes[ATTRIBUTES..]);
    put(&mut bytes, CRC, crc.to_be_bytes());
    bytes
}

fn validate(bytes: &[u8]) -> Result<(), BatchError> {
    Batch::parse(bytes)?.newest_timestamp().map(drop)
}

#[test]
fn a_change_to_any_byte_that_a_leader_does_not_stamp_is_noticed() {
    for at in (LENGTH..LEADER_EPOCH).chain(MAGIC..sample().len()) {
        let mut bytes = sample();
        bytes[at] ^= 1;
        assert!(validate(&bytes).is_err(), "byte {at}");
    }
}

#[test]
fn a_right_checksum_does_not_excuse_a_wrong_header() {
    for (edits, error) in [
        (&[(RECORD_COUNT + 3, 3)][..], BatchError::Records),
        (
            &[(RECORD_COUNT + 3, 1), (LAST_OFFSET_DELTA + 3, 0)],
            BatchError::Records,
        ),
        (
            &[(RECORD_COUNT + 3, 3), (LAST_OFFSET_DELTA + 3, 2)],
            BatchError::Records,
        ),
        (&[(HEADER_SIZE + 3, 2)], BatchError::Records),
        (&[(ATTRIBUTES + 1, 5)], BatchError::Codec(5)),
        (&[(MAGIC, 1)], BatchError::Format(1)),
    ] {
        let mut bytes = sample();
        edits.iter().for_each(|&(at, byte)| bytes[at] = byte);
        assert_eq!(validate(&with_a_right_checksum(bytes)), Err(error));
    }
}

#[test]
fn headers_are_found_by_name() {
    let mut builder = Builder::default();
    builder.push_with_headers(0, None, None, &[("a", b"1"), ("b", &[2; 99])]);
    let bytes = builder.finish(None);
    let record = Batch::parse(&bytes).unwrap().records().unwrap().next();
    let values = ["a", "b", "c"].map(|name| record.unwrap().unwrap().header(name));
    assert_eq!(values, [Some(&b"1"[..]), Some(&[2; 99]), None]);
}

#[test]
fn a_cut_batch_ends_a_run_of_whole_ones() {
    let bytes = sample().repeat(3);
    let errors: Vec<_> = batches(&bytes[..bytes.len() - 1])
        .map(Result::err)
        .collect();
    assert_eq!(errors, [None, None, Some(BatchError::Truncated)]);
}

/// Twenty records each, as kafka-python compresses them.
const COMPRESSED: [&[u8]; 4] = [
    include_bytes!("fixtures/gzip.bin"),
    include_bytes!("fixtures/snappy.bin"),
    include_bytes!("fixtures/lz4.bin"),
    include_bytes!("fixtures/zstd.bin"),
];

fn with_body(batch: &[u8], body: &[u8]) -> Vec<u8> {
    let mut bytes = [&batch[..HEADER_SIZE], body].concat();
    let length = (bytes.len() - LEADER_EPOCH) as u32;
    put(&mut bytes, LENGTH, length.to_be_bytes());
    with_a_right_checksum(bytes)
}

fn decompress(bytes: &[u8]) -> Result<Vec<u8>, BatchError> {
    Batch::parse(bytes)?.decompress()
}

#[test]
fn each_codec_gives_the_same_valid_batch() {
    let plain = decompress(COMPRESSED[0]).unwrap();
    assert_eq!(validate(&plain), Ok(()));
    let last = Batch::parse(&plain).unwrap().records().unwrap().nth(19);
    assert_eq!(last.unwrap().unwrap().value.unwrap(), b"value-19".repeat(5));
    // librdkafka sends Snappy as one bare block.
    let block = snap::raw::Encoder::new().compress_vec(&plain[HEADER_SIZE..]);
    let bare = with_body(COMPRESSED[1], &block.unwrap());
    for bytes in COMPRESSED.into_iter().chain([&bare[..]]) {
        assert_eq!(validate(bytes), Ok(()));
        assert_eq!(decompress(bytes).as_ref(), Ok(&plain));
    }
}

#[test]
fn compressed_records_are_validated_within_an_allowance() {
    for bytes in COMPRESSED {
        assert_eq!(
            validate(&with_body(bytes, b"\x09 not compressed")),
            Err(BatchError::Records)
        );
        let mut miscounted = bytes.to_vec();
        (
            miscounted[RECORD_COUNT + 3],
            miscounted[LAST_OFFSET_DELTA + 3],
        ) = (1, 0);
        assert_eq!(
            validate(&with_a_right_checksum(miscounted)),
            Err(BatchError::Records)
        );
        let (batch, mut allowance) = (Batch::parse(bytes).unwrap(), 1500);
        assert_eq!(
            batch.validate(&mut allowance),
            Ok(batch.header().max_timestamp())
        );
        assert_eq!(batch.validate(&mut allowance), Err(BatchError::TooLarge));
    }
}

#[test]
fn records_that_would_grow_past_the_limit_are_refused() {
    let four_gigabytes = with_body(COMPRESSED[1], &[0xff, 0xff, 0xff, 0xff, 0x0f]);
    assert_eq!(decompress(&four_gigabytes), Err(BatchError::TooLarge));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn we_and_another_decoder_read_what_was_built(
        sent in prop::collection::vec(any::<Sent>(), 1..6),
    ) {
        let mut bytes = build(&sent);
        stamp(&mut bytes, 100, 3);
        prop_assert_eq!(validate(&bytes), Ok(()));
        let ours: Vec<_> = Batch::parse(&bytes)?.records()?.collect::<Result<_, _>>()?;
        let theirs = RecordBatchDecoder::decode(&mut &bytes[..]).unwrap().records;
        prop_assert_eq!((ours.len(), theirs.len()), (sent.len(), sent.len()));
        for (index, (time, key, value)) in sent.iter().enumerate() {
            let (ours, theirs) = (ours[index], &theirs[index]);
            let sent = (100 + index as i64, i64::from(time >> 1), key.as_deref(), value.as_deref());
            prop_assert_eq!((ours.offset, ours.timestamp, ours.key, ours.value), sent);
            let (key, value) = (theirs.key.as_deref(), theirs.value.as_deref());
            prop_assert_eq!((theirs.offset, theirs.timestamp, key, value), sent);
            prop_assert_eq!((theirs.producer_id, theirs.sequence), (7, 40 + index as i32));
        }
    }

    #[test]
    fn any_body_is_refused_or_holds_the_records_counted(body: Vec<u8>) {
        let bytes = with_body(&sample(), &body);
        let read = Batch::parse(&bytes)?.records()?.flatten().count();
        prop_assert!(validate(&bytes).is_err() || read == 2);
        prop_assert!(batches(&body).count() <= 1 + body.len() / HEADER_SIZE);
    }

    #[test]
    fn damaged_compressed_records_are_refused_or_bounded(at: prop::sample::Index, damage: [u8; 2]) {
        for batch in COMPRESSED {
            let mut body = batch[HEADER_SIZE..].to_vec();
            let at = at.index(body.len() - 1);
            body[at..at + 2].copy_from_slice(&damage);
            if let Ok(plain) = decompress(&with_body(batch, &body)) {
                prop_assert!(Batch::parse(&plain)?.bytes().len() <= HEADER_SIZE + MAX_DECOMPRESSED);
            }
        }
    }
}
