// A record is: flags (1), timestamp (6), body length (varint), then the body. docs/internals/formats.md has the rest.
// It holds no sequence number, offset or stream name, so that streams can share its bytes.
export const FIXED_BYTES = 7;
export const TIME_BYTES = 6;

export const FLAG_CONTINUES_BATCH = 1;
export const FLAG_KEY = 2;
export const FLAG_HEADERS = 4;
export const FLAG_TOMBSTONE = 8;
/** The writer gave the timestamp, so the body starts with the time at which the store took the record. */
export const FLAG_OWN_TIME = 16;
export const FLAG_TIMELESS = 32;
/** The body has a byte of the flags below. */
export const FLAG_MORE = 64;
/**
 * Not a record: in place of a timestamp it has a count of sequence numbers that no record has. No record is smaller,
 * so removing records never makes a stream longer.
 */
export const FLAG_GAP = 128;

export const MORE_DELIVER_AT = 1;
/** Each header value's length is stored plus one, and 0 stands for null. */
export const MORE_NULL_HEADERS = 2;
