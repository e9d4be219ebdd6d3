//! Sockets on the simulated network.

use std::{
    io::{self, ErrorKind, IoSlice, Read, Write},
    net::{Shutdown, TcpListener, TcpStream, UdpSocket},
    os::{fd::AsRawFd, unix::net::UnixStream},
    thread,
    time::Duration,
};

use caplab_faults::{Effect, Fault, Kind};
use nix::sys::{
    epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
    socket::{ControlMessage, MsgFlags, sendmsg},
};

use crate::rig::{SECOND, Seen, fault, host, options, program, run, run_with};

/// Host 1 echoes on each connection, and host 2 runs `client` after a second.
fn against_an_echo(plan: &[Fault], client: impl FnOnce()) -> Seen {
    let command = program(|| {
        if host() == 2 {
            thread::sleep(SECOND);
            return client();
        }
        for stream in TcpListener::bind("0.0.0.0:7").unwrap().incoming() {
            let stream = stream.unwrap();
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });
    run_with(options(1, 2), &command, plan)
}

fn connect() -> TcpStream {
    TcpStream::connect("host-1:7").unwrap()
}

#[test]
fn a_stream_carries_more_than_its_buffers_hold() {
    let seen = against_an_echo(&[], || {
        let (stream, sent) = (
            connect(),
            Vec::from_iter((0..2_000_000).map(|it| (it % 251) as u8)),
        );
        let mut received = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| {
                (&stream)
                    .write_all(&sent)
                    .and(stream.shutdown(Shutdown::Write))
            });
            (&stream).read_to_end(&mut received).unwrap();
        });
        let ends = (
            stream.local_addr().unwrap().ip(),
            stream.peer_addr().unwrap(),
        );
        println!("{} {ends:?}", received == sent);
    });
    assert_eq!(seen.lines, ["true (127.1.0.2, 127.1.0.1:7)"]);
}

#[test]
fn a_connect_across_a_partition_hangs() {
    let partition = fault(Effect::Partition { one_way: false }, 0, 20);
    let seen = against_an_echo(&[partition], || {
        let impatient = TcpStream::connect_timeout(&"127.1.0.1:7".parse().unwrap(), 3 * SECOND);
        println!("{:?}", impatient.unwrap_err().kind());
        connect();
        println!("{:?}", TcpStream::connect("host-1:8").unwrap_err().kind());
    });
    assert_eq!(seen.lines, ["TimedOut", "ConnectionRefused"]);
    assert_eq!([seen.times[0].as_secs(), seen.times[1].as_secs()], [4, 20]);
}

#[test]
fn a_crash_reads_as_a_reset_and_a_power_loss_as_silence() {
    let plan = [fault(Kind::Crash, 2, 3), fault(Kind::PowerLoss, 10, 50)];
    let seen = against_an_echo(&plan, || {
        for _ in 0..2 {
            let mut stream = connect();
            stream.set_read_timeout(Some(20 * SECOND)).unwrap();
            println!("{:?}", stream.read(&mut [0]).unwrap_err().kind());
            thread::sleep(3 * SECOND);
        }
    });
    assert_eq!(seen.lines, ["ConnectionReset", "WouldBlock"]);
}

#[test]
fn an_edge_is_reported_once_and_a_level_each_time() {
    let seen = against_an_echo(&[], || {
        for mode in [
            EpollFlags::EPOLLET,
            EpollFlags::empty(),
            EpollFlags::EPOLLONESHOT,
        ] {
            let (mut stream, epoll) = (connect(), Epoll::new(EpollCreateFlags::empty()).unwrap());
            epoll
                .add(&stream, EpollEvent::new(EpollFlags::EPOLLIN | mode, 7))
                .unwrap();
            let wait = || epoll.wait(&mut [EpollEvent::empty()], 100u8).unwrap();
            let before = wait();
            stream.write_all(b"a").unwrap();
            let after = [wait(), wait()];
            stream.write_all(b"b").unwrap();
            println!("{before} {after:?} {}", wait());
        }
    });
    assert_eq!(seen.lines, ["0 [1, 0] 1", "0 [1, 1] 1", "0 [1, 0] 0"]);
}

#[test]
fn datagrams_keep_their_bounds_and_name_their_sender() {
    let command = program(|| {
        let socket = UdpSocket::bind(("0.0.0.0", 50 + host() as u16)).unwrap();
        if host() == 2 {
            thread::sleep(SECOND);
            // Some are lost even with no fault.
            (0..5).for_each(|_| drop(socket.send_to(b"hello", "host-1:51")));
            return;
        }
        let mut bytes = [0; 100];
        println!("{:?}", socket.recv_from(&mut bytes).unwrap());
    });
    assert_eq!(
        run_with(options(1, 2), &command, &[]).lines,
        ["(5, 127.1.0.2:52)"]
    );
}

#[test]
fn a_polling_reader_gets_its_bytes_at_once() {
    let seen = against_an_echo(&[], || {
        let stream = connect();
        stream.set_nonblocking(true).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(10 * SECOND);
                println!("sent");
                (&stream).write_all(b"a")
            });
            while (&stream)
                .read(&mut [0])
                .is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
            {}
            println!("read");
        });
    });
    assert!(
        seen.times[1] - seen.times[0] < Duration::from_millis(1),
        "{seen:?}"
    );
}

#[test]
fn the_crowd_of_a_descriptor_limit_takes_real_descriptors() {
    let command = program(|| {
        let (listener, mut held) = (TcpListener::bind("0.0.0.0:7").unwrap(), Vec::new());
        let error = loop {
            match listener.accept() {
                Ok(stream) => held.push(stream),
                Err(error) => break error,
            }
        };
        let last = held.last().unwrap().0.as_raw_fd();
        println!("{last} {:?}", error.raw_os_error());
    });
    let seen = run(
        &command,
        &[fault(Effect::DescriptorLimit { spare: 40 }, 1, 9)],
    );
    assert_eq!(seen.lines, ["295 Some(24)"]);
}

#[test]
fn a_socket_cannot_be_sent_to_another_process() {
    let command = program(|| {
        let (pair, socket) = (
            UnixStream::pair().unwrap(),
            UdpSocket::bind("0.0.0.0:0").unwrap(),
        );
        let (bytes, rights) = ([IoSlice::new(b"a")], [socket.as_raw_fd()]);
        let control = [ControlMessage::ScmRights(&rights)];
        sendmsg::<()>(
            pair.0.as_raw_fd(),
            &bytes,
            &control,
            MsgFlags::empty(),
            None,
        )
        .unwrap();
    });
    assert!(run(&command, &[]).refusal().contains("sent a socket"));
}
