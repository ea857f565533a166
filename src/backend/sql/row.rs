use std::any::type_name;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::clock::{from_micros, from_unix_micros};
use crate::event::Label;
use crate::store::{Outcome, ReplayId, Serial, Status, StoreError, StoreResult};

/// A driver's row.
pub trait Row {
    /// `None` if there is no such column, or its type is not one that the schema uses.
    fn cell(&self, column: usize) -> Option<Cell<'_>>;
}

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Int(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// What a statement returned.
#[derive(Default)]
pub struct Rows(pub Vec<Box<dyn Row + Send + Sync>>);

impl Rows {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn map<T>(&self, read: impl Fn(&mut Fields) -> StoreResult<T>) -> StoreResult<Vec<T>> {
        self.0.iter().map(|row| read(&mut Fields::of(&**row))).collect()
    }

    pub fn first<T>(
        &self,
        read: impl FnOnce(&mut Fields) -> StoreResult<T>,
    ) -> StoreResult<Option<T>> {
        self.0.first().map(|row| read(&mut Fields::of(&**row))).transpose()
    }
}

/// Reads a row's columns from left to right.
pub struct Fields<'a> {
    row: &'a dyn Row,
    column: usize,
}

impl<'a> Fields<'a> {
    pub fn of(row: &'a dyn Row) -> Self {
        Self { row, column: 0 }
    }

    /// Passes over as many columns as this list has.
    #[cfg(feature = "postgres")]
    pub fn skip(&mut self, columns: &str) {
        self.column += columns.split(',').count();
    }

    pub fn take<T: FromCell<'a>>(&mut self) -> StoreResult<T> {
        self.column += 1;
        self.row.cell(self.column - 1).and_then(T::from_cell).ok_or_else(|| {
            StoreError::new(format!("column {} is not a {}", self.column, type_name::<T>()))
        })
    }

    pub fn take_tenant(&mut self) -> StoreResult<Option<Label>> {
        let tenant: &str = self.take()?;
        Ok((!tenant.is_empty()).then(|| tenant.into()))
    }

    pub fn take_json<T: DeserializeOwned>(&mut self) -> StoreResult<T> {
        serde_json::from_str(self.take()?).map_err(StoreError::new)
    }
}

pub trait FromCell<'a>: Sized {
    fn from_cell(cell: Cell<'a>) -> Option<Self>;
}

impl<'a, T: FromCell<'a>> FromCell<'a> for Option<T> {
    fn from_cell(cell: Cell<'a>) -> Option<Self> {
        if let Cell::Null = cell { Some(None) } else { T::from_cell(cell).map(Some) }
    }
}

macro_rules! cells {
    ($($type:ty: $variant:ident($value:ident) => $convert:expr,)*) => {$(
        impl<'a> FromCell<'a> for $type {
            fn from_cell(cell: Cell<'a>) -> Option<Self> {
                if let Cell::$variant($value) = cell { $convert } else { None }
            }
        }
    )*};
}

cells! {
    i64: Int(n) => Some(n),
    u8: Int(n) => n.try_into().ok(),
    u32: Int(n) => n.try_into().ok(),
    u64: Int(n) => n.try_into().ok(),
    usize: Int(n) => n.try_into().ok(),
    bool: Int(n) => Some(n != 0),
    Serial: Int(n) => Some(Serial(n)),
    ReplayId: Int(n) => Some(ReplayId(n)),
    Duration: Int(n) => Some(from_micros(n)),
    SystemTime: Int(n) => Some(from_unix_micros(n)),
    &'a str: Text(text) => Some(text),
    String: Text(text) => Some(text.to_owned()),
    Label: Text(text) => Some(text.into()),
    Status: Text(text) => text.parse().ok(),
    Outcome: Text(text) => text.parse().ok(),
    Bytes: Bytes(bytes) => Some(Bytes::copy_from_slice(bytes)),
}
