//! A row's key, and the number that its owner is computed from.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use uuid::Uuid;

use super::MIX_PRIME;
use super::dispatcher::get_remainder;

/// The unit of exclusive ownership: an integer key, or the hash of another key or of a group.
pub type Unit = i128;

/// The longest key that the metadata tables can index on every database.
pub(crate) const MAX_KEY_BYTES: usize = 2000;

pub(crate) const MAX_KEY_COLUMNS: usize = 8;

/// The base of the polynomial that combines the parts of a key of numbers. Part of the stored format.
pub(crate) const PART_FACTOR: i128 = 1_000_003;

/// The value of a row's key.
///
/// A tuple converts to a composite key, which displays as the words of a shell command:
///
/// ```
/// use nacos_partition::Key;
///
/// let key = Key::from((7, "order 12"));
/// assert_eq!(key.parts()[0], Key::Int(7));
/// assert_eq!(key.to_string(), "7 'order 12'");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Key {
    /// An integer of any width and sign, or a whole-number decimal.
    Int(i128),
    /// Text, which includes a UUID kept in a text column and an enum's label. A date or a time is
    /// in ISO 8601 without trailing zeros in its fraction, and in UTC if its type has a zone:
    /// `2027-01-08T02:00:00.5Z`. A [`SystemTime`] converts to that form.
    Text(Arc<str>),
    /// Bytes, which includes a UUID kept in `BINARY(16)` or a `BLOB`.
    Bytes(Arc<[u8]>),
    /// A value of PostgreSQL's `uuid` type.
    Uuid(Uuid),
    /// The values of several columns, in the order of the `key` option.
    Composite(Arc<[Key]>),
}

impl Key {
    /// The value of each column. A key of one column is its only part.
    pub fn parts(&self) -> &[Self] {
        match self {
            Self::Composite(parts) => parts,
            key => std::slice::from_ref(key),
        }
    }

    /// Whether keys of this variant have the same order here as in the database.
    pub(crate) fn is_comparable(&self) -> bool {
        !matches!(self, Self::Text(_) | Self::Composite(_))
    }

    /// The bytes of a key that is neither an integer nor composite; none for those.
    pub(crate) fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Int(_) | Self::Composite(_) => &[],
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
            Self::Uuid(uuid) => uuid.as_bytes(),
        }
    }

    /// The length of the stored form, in which any integer part counts as the longest.
    pub(crate) fn get_stored_length(&self) -> usize {
        let get_part_length = |part: &Self| match part {
            Self::Text(text) => text.len() + 1,
            Self::Bytes(bytes) => 2 * bytes.len() + 1,
            _ => 40,
        };
        match self {
            Self::Composite(parts) => parts.iter().map(get_part_length).sum(),
            key => key.as_bytes().len(),
        }
    }

    pub(crate) fn fits_metadata_tables(&self) -> bool {
        self.get_stored_length() <= MAX_KEY_BYTES
    }

    pub(crate) fn get_unit(&self) -> Unit {
        match self {
            Self::Int(int) => *int,
            Self::Composite(parts) => combine_units(parts),
            other => hash_bytes(other.as_bytes()),
        }
    }

    /// The unit of a row whose `ordered_by` column holds `group`.
    pub(crate) fn get_group_unit(group: Option<&Self>) -> Unit {
        match group {
            None => 0,
            Some(Self::Int(int)) => hash_bytes(&int.to_le_bytes()),
            Some(other) => hash_bytes(other.as_bytes()),
        }
    }
}

/// XXH64 with seed 0, shifted right by one bit. It must be identical in every release.
fn hash_bytes(bytes: &[u8]) -> Unit {
    Unit::from(xxhash_rust::xxh64::xxh64(bytes, 0) >> 1)
}

/// Modulo [`MIX_PRIME`], which decides a hashed slot, this is a polynomial of the parts' units. SQL
/// can compute that for numbers. The quotient is a hash, so that keys do not share a unit. It omits
/// the last part's low bits, which the remainder determines, so that consecutive keys have
/// consecutive units, and sets of them are compact.
fn combine_units(parts: &[Key]) -> Unit {
    let (mut hash, mut remainder) = (0, 0);
    for (index, unit) in parts.iter().map(Key::get_unit).enumerate() {
        let shift = if index + 1 == parts.len() { 31 } else { 0 };
        hash = xxhash_rust::xxh64::xxh64(&(unit >> shift).to_le_bytes(), hash);
        let sum = remainder * PART_FACTOR as i64 + get_remainder(unit, MIX_PRIME as i64) as i64;
        remainder = sum % MIX_PRIME as i64;
    }
    Unit::from(hash >> 33) * MIX_PRIME + Unit::from(remainder)
}

/// The text of a composite key: its parts, quoted as for a POSIX shell.
pub(crate) fn join_parts(parts: impl IntoIterator<Item = String>) -> String {
    let (parts, quoter) = (Vec::from_iter(parts), shlex::Quoter::new().allow_nul(true));
    let text = quoter.join(parts.iter().map(String::as_str));
    text.expect("only a NUL can be refused")
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(int) => int.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::Bytes(bytes) => bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}")),
            Self::Uuid(uuid) => uuid.fmt(f),
            Self::Composite(parts) => join_parts(parts.iter().map(Self::to_string)).fmt(f),
        }
    }
}

macro_rules! impl_from {
    ($variant:ident: $($source:ty),+) => {$(
        impl From<$source> for Key {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

impl_from!(Int: i8, i16, i32, i64, i128, u8, u16, u32, u64);
impl_from!(Text: &str, String);
impl_from!(Bytes: &[u8], Vec<u8>);
impl_from!(Uuid: Uuid);

/// The value of a timestamp with a zone. A time outside the years -9999 to 9999 is infinite.
impl From<SystemTime> for Key {
    fn from(time: SystemTime) -> Self {
        match jiff::Timestamp::try_from(time) {
            Ok(timestamp) => timestamp.to_string().into(),
            Err(_) if time < SystemTime::UNIX_EPOCH => "-infinityZ".into(),
            Err(_) => "infinityZ".into(),
        }
    }
}

macro_rules! impl_from_tuples {
    ($last:ident) => {};
    ($first:ident $($rest:ident)+) => {
        impl<$first: Into<Key>, $($rest: Into<Key>),+> From<($first, $($rest),+)> for Key {
            #[expect(non_snake_case, reason = "each value has the name of its type")]
            fn from(($first, $($rest),+): ($first, $($rest),+)) -> Self {
                Self::Composite([$first.into(), $($rest.into()),+].into())
            }
        }
        impl_from_tuples!($($rest)+);
    };
}

impl_from_tuples!(A B C D E F G H);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_hash_is_xxh64() {
        assert_eq!(Key::from("").get_unit(), 0xef46_db37_51d8_e999 >> 1);
        assert_eq!(Key::from("a").get_unit(), 0xd24e_c4f1_a98c_6e5b >> 1);
        assert_eq!(
            Key::from(&b"abc"[..]).get_unit(),
            0x44bc_2cf5_ad77_0999 >> 1
        );
    }

    #[test]
    fn composite_keys_with_the_same_polynomial_have_different_units() {
        let keys = [(1, 0), (0, PART_FACTOR), (1, MIX_PRIME), (1, -MIX_PRIME)];
        let units = keys.map(|parts| Key::from(parts).get_unit());
        assert_eq!(units.map(|unit| unit % MIX_PRIME), [PART_FACTOR; 4]);
        assert_eq!(std::collections::BTreeSet::from(units).len(), 4);
    }

    #[test]
    fn consecutive_composite_keys_have_consecutive_units() {
        let [first, second] = [41, 42].map(|last| Key::from(("tenant", last)).get_unit());
        assert_eq!(second - first, 1);
    }

    #[test]
    fn uuid_and_its_bytes_have_the_same_unit() {
        let uuid = Uuid::from_u128(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef);
        assert_eq!(
            Key::from(uuid).get_unit(),
            Key::from(&uuid.as_bytes()[..]).get_unit()
        );
    }
}
