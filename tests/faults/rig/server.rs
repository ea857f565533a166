//! A ledger server's process, and the port that it keeps across restarts.

use std::fs::{self, File};
use std::io::PipeWriter;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use tokio::net::TcpSocket;

use super::disk::Disk;

/// Whatever it is sent, the server must get by with this much heap and stack.
const MEMORY_CAP_KIB: u32 = 1 << 20;

pub struct Server {
    pub address: SocketAddr,
    command: Command,
    process: Child,
    log: PathBuf,
}

impl Server {
    pub fn start(database_url: &str, disk: &Disk, reports: PipeWriter) -> Self {
        // The usual limit is too low for a thousand connections, at either end.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener: TcpListener = socket.listen(4096).unwrap().into_std().unwrap();
        let address = listener.local_addr().unwrap();
        let log = disk.path(&format!("server-{}.log", address.port()));

        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("ulimit -c 0 && ulimit -d {MEMORY_CAP_KIB} && exec \"$0\"")])
            .arg(super::program("ledger"))
            .env("DATABASE_URL", database_url)
            .env("RUST_BACKTRACE", "0")
            .envs(disk.environment())
            .stdin(OwnedFd::from(listener))
            .stdout(reports)
            .stderr(File::create(&log).unwrap());
        Self { address, process: command.spawn().unwrap(), command, log }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Until it has been waited for, no other process can have its id.
        if self.exit().is_none() {
            kill_process(Pid::from_child(&self.process), signal).unwrap();
        }
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn exit(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().unwrap()
    }

    /// Starts it again if it has ended, as a supervisor would, and says whether it had aborted.
    pub fn revive(&mut self) -> bool {
        let Some(exit) = self.exit() else { return false };
        let signal = exit.signal().and_then(Signal::from_named_raw);
        // Code 1 is a start while the database was out.
        let expected = matches!(exit.code(), Some(0 | 1))
            || matches!(signal, Some(Signal::ABORT | Signal::KILL | Signal::TERM));
        assert!(expected, "a server ended with {exit}");
        self.process = self.command.spawn().unwrap();
        signal == Some(Signal::ABORT)
    }

    /// The most memory that it has had resident, in bytes.
    pub fn peak_memory(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(30)..].join("\n");
            eprintln!("the log of the server at {} ends:\n{tail}", self.address);
        }
    }
}
