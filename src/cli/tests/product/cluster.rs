//! Starts, stops and talks to a cluster of real processes.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use quorun_sdk::{Connection, Profile};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub struct Cluster {
    pub folder: TempDir,
    pub host: String,
    nodes: Vec<Option<Child>>,
}

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Reply {
    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }
}

/// A process that is killed when this is dropped.
pub struct Spawned(Child);

impl Spawned {
    pub fn of(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// Waits for a condition, never for a fixed time.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(90), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A loopback address that no other test uses, so that ports never collide.
pub fn own_host() -> String {
    static HOSTS: AtomicU32 = AtomicU32::new(1);
    let process = std::process::id();
    format!("127.{}.{}.{}", 1 + process / 256 % 250, process % 256, HOSTS.fetch_add(1, Ordering::Relaxed))
}

pub fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}

impl Cluster {
    pub fn start(size: usize) -> Self {
        Self::init(size, "").started()
    }

    /// Only writes its files. Node `index` is named `n` and its index.
    pub fn init(size: usize, options: &str) -> Self {
        let cluster =
            Self { folder: TempDir::new().unwrap(), host: own_host(), nodes: (0..size).map(|_| None).collect() };
        let nodes: String = (0..size).map(|index| format!(" --node n{index}={}", cluster.address(index))).collect();
        cluster.ok(&format!("init . {nodes} {options}"));
        cluster
    }

    pub fn started(mut self) -> Self {
        (0..self.nodes.len()).for_each(|index| self.spawn(index));
        self.await_healthy();
        self
    }

    pub fn address(&self, index: usize) -> String {
        format!("{}:{}", self.host, 7400 + 2 * index)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).with_file_name("")).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn spawn(&mut self, index: usize) {
        self.spawn_with(index, self.command(&format!("serve --config n{index}/quorun.toml")));
    }

    pub fn spawn_with(&mut self, index: usize, mut serve: Command) {
        let log = File::options().create(true).append(true).open(self.path(&format!("n{index}.log"))).unwrap();
        self.nodes.resize_with(self.nodes.len().max(index + 1), || None);
        self.nodes[index] = Some(serve.env("NODE_SECRET", "hidden").stderr(log).spawn().unwrap());
    }

    /// Waits until the node has ended by itself, and returns its exit status.
    #[track_caller]
    pub fn await_exit(&mut self, index: usize) -> Option<i32> {
        eventually(&format!("n{index} has ended"), || {
            self.nodes[index].as_mut().unwrap().try_wait().unwrap().is_some()
        });
        self.nodes[index].take().unwrap().wait().unwrap().code()
    }

    #[track_caller]
    pub fn await_log(&self, index: usize, text: &str) {
        eventually(&format!("n{index} logs {text}"), || self.read(&format!("n{index}.log")).contains(text));
    }

    /// In MiB.
    pub fn peak_memory(&self, index: usize) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.nodes[index].as_ref().unwrap().id())).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok())
            .unwrap()
            / 1024
    }

    pub fn kill(&mut self, index: usize) {
        if let Some(mut node) = self.nodes[index].take() {
            node.kill().unwrap();
            node.wait().unwrap();
        }
    }

    pub fn signal(&self, index: usize, signal: Signal) {
        kill_process(Pid::from_child(self.nodes[index].as_ref().unwrap()), signal).unwrap();
    }

    /// The process id of the node's only child.
    pub fn warden(&self, index: usize) -> Pid {
        let node = self.nodes[index].as_ref().unwrap().id();
        let children = fs::read_to_string(format!("/proc/{node}/task/{node}/children")).unwrap();
        Pid::from_raw(children.trim().parse().unwrap()).unwrap()
    }

    pub fn await_healthy(&self) {
        self.ok("cluster status --wait 60s");
    }

    pub fn leader(&self) -> usize {
        let mut leader = Value::Null;
        eventually("there is a leader", || {
            leader = self.json("cluster status")["leader"].take();
            !leader.is_null()
        });
        index_of(&leader)
    }

    /// `quorun` with these arguments, split as a shell would, in the cluster's folder.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_quorun"));
        command.args(shlex::split(line).unwrap()).current_dir(&self.folder).stdin(Stdio::null()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.folder.path());
        command.env("QUORUN_PROFILE", self.path("admin.toml"));
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "quorun {line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("--json {line}"))).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, cause: &str) {
        assert_fails(&mut self.command(line), status, cause);
    }

    /// Waits until the queue has this status, and returns what `queue show` gives.
    #[track_caller]
    pub fn await_status(&self, queue: &str, status: &str) -> Value {
        let mut shown = Value::Null;
        eventually(&format!("{queue} is {status}"), || {
            shown = self.json(&format!("queue show {queue}"));
            shown["status"] == status && shown["depth"] != 0
        });
        shown
    }

    #[track_caller]
    pub fn await_empty(&self, pattern: &str) {
        self.ok(&format!("queue wait '{pattern}' --timeout 120s"));
    }

    /// Waits until the run has this status, and returns what `run show` gives.
    #[track_caller]
    pub fn await_run(&self, id: &Value, status: &str) -> Value {
        let mut shown = Value::Null;
        eventually(&format!("run {id} is {status}"), || {
            shown = self.json(&format!("run show {id}"));
            shown["status"] == status
        });
        shown
    }

    /// Adds a setting to a node's file, before it starts.
    pub fn configure(&self, index: usize, line: &str) {
        let file = format!("n{index}/quorun.toml");
        self.write(&file, format!("{line}\n{}", self.read(&file)));
    }

    pub fn profile(&self) -> Profile {
        Profile::read(self.path("admin.toml")).unwrap()
    }

    pub async fn connect(&self) -> Connection {
        Connection::connect(self.profile()).await.unwrap()
    }

    pub fn http_address(&self, index: usize) -> String {
        format!("{}:{}", self.host, 7401 + 2 * index)
    }

    /// `line` is a method and a path, and each of `headers` ends with CRLF.
    pub fn http(&self, index: usize, line: &str, headers: &str, body: &str) -> Reply {
        let (mut stream, mut reply) = (TcpStream::connect(self.http_address(index)).unwrap(), String::new());
        let length = if body.is_empty() { String::new() } else { format!("Content-Length: {}\r\n", body.len()) };
        let request = format!("{line} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{length}{headers}\r\n{body}");
        stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut reply)).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }

    /// The whole reply, with its status line.
    pub fn http_get(&self, index: usize, path: &str, token: &str) -> String {
        let reply = self.http(index, &format!("GET {path}"), &format!("Authorization: Bearer {token}\r\n"), "");
        format!("{}\r\n\r\n{}", reply.head, reply.body)
    }

    /// A script of the repository.
    pub fn python(&self, script: &str) -> Command {
        let mut command = self.program(&format!("{ROOT}/.venv/bin/python"));
        command.arg("-B").arg(format!("{ROOT}/{script}"));
        command
    }

    /// In the cluster's folder, with `quorun` on its path.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let programs = std::path::Path::new(env!("CARGO_BIN_EXE_quorun")).with_file_name("");
        command.current_dir(&self.folder).env("QUORUN_PROFILE", self.path("admin.toml"));
        command
            .env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()))
            .env("NO_PROXY", "*")
            .env("no_proxy", "*");
        command
    }

    pub fn metric(&self, index: usize, series: &str) -> Option<f64> {
        let page = self.http_get(index, "/metrics", &self.profile().token);
        let own = format!("node=\"n{index}\"");
        let page = page.replace(&format!("{{{own}}}"), "").replace(&format!("{own},"), "");
        page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    #[track_caller]
    pub fn verify(&self) {
        self.await_healthy();
        assert_eq!(self.json("cluster verify")["agree"], true);
    }
}

pub fn index_of(node: &Value) -> usize {
    node.as_str().unwrap()[1..].parse().unwrap()
}

#[track_caller]
pub fn assert_fails(command: &mut Command, status: i32, cause: &str) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && stderr.contains(cause), "{}: {stderr}", output.status);
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for index in 0..self.nodes.len() {
            self.kill(index);
            if std::thread::panicking() {
                eprintln!("--- n{index}\n{}", self.read(&format!("n{index}.log")));
            }
        }
    }
}

/// `make test-long` takes the second.
pub fn size(usual: u64, long: u64) -> u64 {
    if std::env::var_os("QUORUN_LONG_TESTS").is_some() { long } else { usual }
}
