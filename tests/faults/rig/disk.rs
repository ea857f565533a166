//! The controls of `disk.c`.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use bytes::Buf;
use tempfile::TempDir;

pub struct Disk {
    dir: TempDir,
    switches: File,
}

impl Disk {
    pub fn new() -> Self {
        let dir = TempDir::with_prefix("oncebox-faults.").unwrap();
        // PostgreSQL may run as another user.
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        fs::write(dir.path().join("disk.c"), include_str!("disk.c")).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-o", "disk.so", "disk.c"]).current_dir(&dir);
        assert!(cc.status().expect("these tests need a C compiler, `cc`").success());
        let switches = File::create(dir.path().join("switches")).unwrap();
        switches.set_len(2).unwrap();
        Self { dir, switches }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn sqlite_file(&self) -> PathBuf {
        self.path("ledger.db")
    }

    /// The environment that puts a process on this disk.
    pub fn environment(&self) -> [(&'static str, OsString); 2] {
        [("LD_PRELOAD", self.path("disk.so").into()), ("FAULTY_DISK", self.path("switches").into())]
    }

    pub fn set_full(&self, full: bool) {
        self.switches.write_all_at(&[full.into()], 0).unwrap();
    }

    /// From now on, tracks what is written and not flushed. Only one process may write.
    pub fn make_volatile(&self) {
        self.switches.write_all_at(&[1], 1).unwrap();
    }

    /// Drops any record that a kill cut short, so that the next process can add to the logs.
    pub fn mend_logs(&self) {
        for log in self.files().map(|file| file.with_added_extension("undo")) {
            let Ok(bytes) = fs::read(&log) else { continue };
            let whole = records(&bytes).iter().map(|(_, old)| 16 + old.len()).sum();
            fs::write(log, &bytes[..whole]).unwrap();
        }
    }

    /// Discards unflushed writes to the SQLite file, whose process must be dead, and returns how
    /// many. `is_lost` is asked of each, since a disk writes in whatever order it likes.
    pub fn lose_power(&self, mut is_lost: impl FnMut() -> bool) -> usize {
        let _ = fs::remove_file(self.path("ledger.db-shm"));
        self.files().iter().map(|file| undo(file, &mut is_lost)).sum()
    }

    fn files(&self) -> [PathBuf; 2] {
        [self.sqlite_file(), self.path("ledger.db-wal")]
    }
}

fn undo(path: &Path, mut is_lost: impl FnMut() -> bool) -> usize {
    let log_path = path.with_added_extension("undo");
    let (Ok(log), Ok(file)) = (fs::read(&log_path), File::options().write(true).open(path)) else {
        return 0;
    };
    fs::remove_file(log_path).unwrap();
    let mut lost = records(&log);
    lost.retain(|_| is_lost());
    lost.iter().rev().for_each(|(offset, old)| file.write_all_at(old, *offset).unwrap());
    lost.len()
}

/// A record that a kill has cut short stands for a write that never began.
fn records(mut log: &[u8]) -> Vec<(u64, &[u8])> {
    let record = || {
        let (offset, length) = (log.try_get_u64_ne().ok()?, log.try_get_u64_ne().ok()?);
        Some((offset, log.split_off(..usize::try_from(length).ok()?)?))
    };
    std::iter::from_fn(record).collect()
}
