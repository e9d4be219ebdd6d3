//! A small database and its client, as ordinary programs.

use std::{
    collections::BTreeMap,
    env,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::Mutex,
    thread,
};

use serde_json::{Value, json};

/// The address exists only inside the simulation, whose first host keeps all the data.
const PRIMARY: &str = "127.1.0.1:7000";

#[derive(Default)]
struct Data {
    registers: BTreeMap<u64, Value>,
    elements: Vec<Value>,
}

impl Data {
    fn apply(&mut self, request: &Value) -> Value {
        let kind = request["type"].as_str().unwrap();
        let mut reply = json!({"type": format!("{kind}_ok")});
        let key = request["key"].as_u64();
        match (kind, key, key.and_then(|it| self.registers.get(&it))) {
            ("add", ..) => self.elements.push(request["element"].clone()),
            (_, None, _) => reply["value"] = self.elements.clone().into(),
            ("write", Some(key), _) => drop(self.registers.insert(key, request["value"].clone())),
            (.., None) => return json!({"type": "error", "code": 20}),
            ("read", _, Some(value)) => reply["value"] = value.clone(),
            (_, Some(key), Some(value)) if *value == request["from"] => {
                self.registers.insert(key, request["to"].clone());
            }
            _ => return json!({"type": "error", "code": 22}),
        }
        reply
    }
}

/// Logs each request before it answers, and with `syncs` makes that durable.
pub(crate) fn serve(syncs: bool) -> io::Result<()> {
    let mut log = File::options()
        .create(true)
        .read(true)
        .append(true)
        .open("log")?;
    let mut data = Data::default();
    for line in BufReader::new(&log).split(b'\n') {
        // A power loss may have torn it.
        if let Ok(request) = serde_json::from_slice(&line?) {
            data.apply(&request);
        }
    }
    log.write_all(b"\n")?;
    log.sync_all()?;
    File::open(".")?.sync_all()?;
    let listener = TcpListener::bind((env::var("CAPLAB_ADDRESS").unwrap(), 7000))?;
    if env::var("CAPLAB_HOST").unwrap() == "1" {
        println!("became leader");
    }
    let state = Mutex::new((data, log));
    let answer = |stream: TcpStream| -> io::Result<()> {
        let request = read_line(&stream)?;
        let (data, log) = &mut *state.lock().unwrap();
        if request["type"] != "read" {
            let written = log.write_all(format!("{request}\n").as_bytes());
            if written.is_err() || (syncs && log.sync_data().is_err()) {
                std::process::exit(1);
            }
        }
        (&stream).write_all(format!("{}\n", data.apply(&request)).as_bytes())
    };
    thread::scope(|scope| {
        loop {
            let (stream, _) = listener.accept()?;
            scope.spawn(|| answer(stream));
        }
    })
}

fn read_line(stream: &TcpStream) -> io::Result<Value> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Hands each request on to the server.
pub(crate) fn relay() -> io::Result<()> {
    for line in io::stdin().lines() {
        let message: Value = serde_json::from_str(&line?)?;
        let request = &message["body"];
        let mut reply = if request["type"] == "init" {
            eprintln!("I am {}", request["node_id"]);
            json!({"type": "init_ok"})
        } else if let Ok(mut stream) = TcpStream::connect(PRIMARY) {
            let sent = stream.write_all(format!("{request}\n").as_bytes());
            let reply = sent.and_then(|()| read_line(&stream));
            reply.unwrap_or(json!({"type": "error", "code": 13}))
        } else {
            json!({"type": "error", "code": 11, "text": "cannot connect"})
        };
        reply["in_reply_to"] = request["msg_id"].clone();
        println!(
            "{}",
            json!({"src": message["dest"], "dest": message["src"], "body": reply})
        );
    }
    Ok(())
}
