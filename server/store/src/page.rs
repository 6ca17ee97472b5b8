//! Pages of lists. A model decides how long some rows are, so a page of those ends at a size as well as at a count.

/// The size at which a page ends, with the row that takes it past this.
pub const PAGE_BYTES: i64 = 8 << 20;

/// A request for a page of a list that is ordered by `C`.
#[derive(Debug, Clone, Copy)]
pub struct Page<C> {
    pub after: Option<C>,
    pub limit: i64,
}

/// A page of rows that may be long.
pub struct Rows<T> {
    pub rows: Vec<T>,
    /// Whether their size ended the page before its limit did.
    pub is_cut: bool,
}

impl<T> From<Vec<T>> for Rows<T> {
    fn from(rows: Vec<T>) -> Self {
        Self { rows, is_cut: false }
    }
}

/// Shortens a list of keys to those whose rows fit in a page, and returns whether that left any out.
/// Postgres knows the length of a column without reading it, so the keys and sizes are cheap to select.
pub(crate) fn cut_to_size<K>(keys: &mut Vec<K>, bytes: impl Fn(&K) -> i32) -> bool {
    let (count, mut total) = (keys.len(), 0);
    keys.retain(|key| {
        let fits = total < PAGE_BYTES;
        total += i64::from(bytes(key));
        fits
    });
    keys.len() < count
}
