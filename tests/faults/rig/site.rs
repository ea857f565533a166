//! Where the ledger lives, and what can go wrong there.

use oncebox::Database;
use oncebox::sqlite::rusqlite::Connection;

use super::disk::Disk;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Sqlite,
}

pub struct Site {
    pub disk: Disk,
}

impl Site {
    /// A database with an empty ledger. oncebox's own tables are left to the servers.
    pub async fn new(_backend: Backend) -> Self {
        let disk = Disk::new();
        let create =
            "PRAGMA page_size = 8192; CREATE TABLE ledger (payment INTEGER, stamp INTEGER)";
        Connection::open(disk.sqlite_file()).unwrap().execute_batch(create).unwrap();
        Self { disk }
    }

    pub fn url(&self) -> String {
        self.disk.sqlite_file().display().to_string()
    }

    pub async fn open(&self) -> Database {
        Database::open(&self.url()).await.unwrap()
    }

    /// Fails unless every transaction ends, and so frees its locks, within a moment.
    pub async fn expect_no_open_transaction(&self) {
        let db = Connection::open(self.disk.sqlite_file()).unwrap();
        db.execute_batch("BEGIN IMMEDIATE; ROLLBACK").unwrap();
    }

    /// Each entry's payment number and stamp, in the order in which they were made.
    pub async fn entries(&self) -> Vec<(i64, i64)> {
        let db = Connection::open(self.disk.sqlite_file()).unwrap();
        let health: String = db.query_row("PRAGMA integrity_check", [], |row| row.get(0)).unwrap();
        assert_eq!(health, "ok");
        let mut all = db.prepare("SELECT payment, stamp FROM ledger ORDER BY rowid").unwrap();
        all.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    }
}
