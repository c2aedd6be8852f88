/// <reference lib="es2024.string" />

const SCRATCH_BYTES = 64 * 1024;
const MAX_LONG_BYTES = 10;
const MAX_CHARACTER_BYTES = 4;
/** Below this, a length takes one byte, and a loop is faster than a call into the engine. */
const SHORT_STRING = 64;
/** Up to here, making a view costs as much as encoding a few fields. */
const SHORT_RECORD = 4096;

/** Avro's binary encoding of one record at a time, in memory that the next record uses again. */
export class AvroOutput {
  /** Set it back to drop what was written since. */
  length = 0;
  readonly #scratch = Buffer.allocUnsafeSlow(SCRATCH_BYTES);
  readonly #viewsByLength = Array.from<Buffer | undefined>({ length: SHORT_RECORD });
  #buffer: Buffer = this.#scratch;
  #view: DataView = new DataView(this.#scratch.buffer);

  /** Gives what was written, and starts afresh. */
  take(): Buffer {
    const { length } = this;
    const buffer = this.#buffer;
    this.length = 0;
    if (buffer !== this.#scratch) this.#use(this.#scratch);
    if (buffer !== this.#scratch || length >= SHORT_RECORD) return buffer.subarray(0, length);
    return (this.#viewsByLength[length] ??= buffer.subarray(0, length));
  }

  /** Any 32-bit integer. */
  int(value: number): void {
    this.#unsigned(this.#reserve(MAX_LONG_BYTES), this.length, (value << 1) ^ (value >> 31));
  }

  /** Any safe integer. Its zigzag form may not be one, so the sign joins the lowest six bits apart from the rest. */
  long(value: number): void {
    if ((value | 0) === value) return this.int(value);
    const magnitude = value < 0 ? -value - 1 : value;
    const buffer = this.#reserve(MAX_LONG_BYTES);
    let position = this.length;
    buffer[position++] = ((magnitude & 0x3f) << 1) | (value < 0 ? 0x81 : 0x80);
    // Floating-point steps cost several times as much as shifts, so one takes off all but 26 bits.
    const middle = (magnitude >>> 6) & 0x1fffff;
    buffer[position++] = middle | 0x80;
    buffer[position++] = (middle >> 7) | 0x80;
    buffer[position++] = (middle >> 14) | 0x80;
    this.#unsigned(buffer, position, (magnitude / 2 ** 27) | 0);
  }

  /** Any 64-bit integer. */
  bigLong(value: bigint): void {
    const number = Number(value);
    if (Number.isSafeInteger(number)) return this.long(number);
    const buffer = this.#reserve(MAX_LONG_BYTES);
    let rest = (value << 1n) ^ (value >> 63n);
    for (; rest > 0x7fn; rest >>= 7n) buffer[this.length++] = Number(rest & 0x7fn) | 0x80;
    buffer[this.length++] = Number(rest);
  }

  boolean(value: boolean): void {
    this.#reserve(1)[this.length++] = Number(value);
  }

  float(value: number): void {
    this.#reserve(4);
    this.#view.setFloat32(this.length, value, true);
    this.length += 4;
  }

  double(value: number): void {
    this.#reserve(8);
    this.#view.setFloat64(this.length, value, true);
    this.length += 8;
  }

  fixed(bytes: Uint8Array): void {
    this.#reserve(bytes.length).set(bytes, this.length);
    this.length += bytes.length;
  }

  /** False for half of a surrogate pair, which UTF-8 cannot hold. */
  string(text: string): boolean {
    const isAscii = text.length < SHORT_STRING ? this.#shortAscii(text) : this.#longAscii(text);
    return isAscii || this.#utf8(text);
  }

  #unsigned(buffer: Buffer, start: number, value: number): void {
    let position = start;
    let rest = value;
    for (; rest & ~0x7f; rest >>>= 7) buffer[position++] = rest | 0x80;
    buffer[position++] = rest;
    this.length = position;
  }

  #utf8(text: string): boolean {
    const size = Buffer.byteLength(text);
    this.int(size);
    this.length += this.#reserve(size).write(text, this.length, size);
    return text.isWellFormed();
  }

  /** Writes the text as if it were ASCII, which needs no measuring, and keeps it if it was. */
  #shortAscii(text: string): boolean {
    const { length } = text;
    const buffer = this.#reserve(SHORT_STRING);
    const start = this.length + 1;
    let allBits = 0;
    let index = 0;
    for (const view = this.#view; index + 4 <= length; index += 4) {
      const a = text.charCodeAt(index);
      const b = text.charCodeAt(index + 1);
      const c = text.charCodeAt(index + 2);
      const d = text.charCodeAt(index + 3);
      allBits |= a | b | c | d;
      view.setInt32(start + index, a | (b << 8) | (c << 16) | (d << 24), true);
    }
    for (; index < length; index++) {
      const code = text.charCodeAt(index);
      allBits |= code;
      buffer[start + index] = code;
    }
    if (allBits >= 0x80) return false;
    buffer[start - 1] = length << 1;
    this.length = start + length;
    return true;
  }

  #longAscii(text: string): boolean {
    const start = this.length;
    this.int(text.length);
    // With room for one more character, text that is not ASCII is sure to come out longer.
    const room = text.length + MAX_CHARACTER_BYTES;
    const isAscii = this.#reserve(room).write(text, this.length, room) === text.length;
    this.length = isAscii ? this.length + text.length : start;
    return isAscii;
  }

  #reserve(bytes: number): Buffer {
    if (this.length + bytes > this.#buffer.length) this.#grow(bytes);
    return this.#buffer;
  }

  #grow(bytes: number): void {
    const grown = Buffer.allocUnsafeSlow(2 * this.length + bytes + SHORT_RECORD);
    this.#buffer.copy(grown, 0, 0, this.length);
    this.#use(grown);
  }

  #use(buffer: Buffer): void {
    this.#buffer = buffer;
    this.#view = new DataView(buffer.buffer);
  }
}
