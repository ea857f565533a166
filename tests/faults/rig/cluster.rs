//! A PostgreSQL server of the test's own, on the faulty disk.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};

use super::disk::Disk;

const NOBODY: u32 = 65534;

pub struct Cluster {
    /// It has no port, which another process could take while it is down.
    pub socket: PathBuf,
    pub password: String,
    command: Command,
    process: Child,
}

impl Cluster {
    pub fn start(disk: &Disk) -> Self {
        let (dir, password) = (disk.path("postgres"), format!("{:x}", rand::random::<u128>()));
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join("password"), &password).unwrap();
        let program = |name| {
            let mut command = Command::new(name);
            // PostgreSQL refuses to run as root.
            if geteuid().is_root() {
                chown(&dir, Some(NOBODY), None).unwrap();
                command.uid(NOBODY).gid(NOBODY);
            }
            command.current_dir(&dir).env("LC_ALL", "C").stdout(Stdio::null());
            command
        };
        let mut initdb = program("initdb");
        initdb.args(["-D", "data", "-U", "postgres", "-A", "password", "--pwfile", "password"]);
        let status = initdb.args(["-E", "UTF8", "--no-sync"]).status();
        assert!(status.expect("no initdb: run the tests with `tests/run`").success());
        fs::remove_file(dir.join("password")).unwrap();

        let mut command = program("postgres");
        command
            .args(["-D", "data", "-h", "", "-p", "5432", "-N", "300", "-k"])
            .arg(&dir)
            // A commit that does not wait for its flush stays in memory, where a kill destroys it.
            .args(["-c", "wal_writer_delay=10s"])
            // Quicker recovery. What has left its memory outlives a kill with or without `fsync`.
            .args(["-c", "max_wal_size=64MB", "-c", "fsync=off"])
            .envs(disk.environment())
            .stderr(File::create(disk.path("postgres.log")).unwrap());
        let socket = dir.join(".s.PGSQL.5432");
        Self { socket, password, process: command.spawn().unwrap(), command }
    }

    /// SIGKILL for the server and each of its children, which have sessions of their own.
    pub fn kill(&mut self) {
        if self.process.try_wait().unwrap().is_some() {
            return;
        }
        // Stopped, it can neither start another child nor free the id of one.
        let id = self.process.id();
        kill_process(Pid::from_child(&self.process), Signal::STOP).unwrap();
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
        for child in children.split_whitespace() {
            let _ = kill_process(Pid::from_raw(child.parse().unwrap()).unwrap(), Signal::KILL);
        }
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Starts it again if it has ended, as it does by itself on a full disk.
    pub fn revive(&mut self) {
        if self.process.try_wait().unwrap().is_some() {
            self.process = self.command.spawn().unwrap();
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            // On SIGQUIT it ends its children and frees its shared memory.
            kill_process(Pid::from_child(&self.process), Signal::QUIT).unwrap();
            self.process.wait().unwrap();
        }
    }
}
