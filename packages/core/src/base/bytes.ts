/** The same memory, with Buffer's methods. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

export function totalLength(parts: readonly { length: number }[]): number {
  let total = 0;
  for (const part of parts) total += part.length;
  return total;
}

/** A range of the bytes that the parts make up together, without copying. */
export function sliceParts(parts: readonly Uint8Array[], start: number, length: number): Uint8Array[] {
  const slices: Uint8Array[] = [];
  let skip = start;
  let left = length;
  for (const part of parts) {
    if (left === 0) break;
    if (skip >= part.length) {
      skip -= part.length;
      continue;
    }
    const slice = skip === 0 && part.length <= left ? part : part.subarray(skip, skip + left);
    slices.push(slice);
    left -= slice.length;
    skip = 0;
  }
  return slices;
}

// Little-endian, for paths that run once per record: Buffer's own methods spend most of their time on checks.

export function readUInt32(bytes: Uint8Array, at: number): number {
  return (bytes[at]! | (bytes[at + 1]! << 8) | (bytes[at + 2]! << 16) | (bytes[at + 3]! << 24)) >>> 0;
}

export function readUInt48(bytes: Uint8Array, at: number): number {
  return readUInt32(bytes, at) + (bytes[at + 4]! | (bytes[at + 5]! << 8)) * 2 ** 32;
}

export function writeUInt32(bytes: Uint8Array, at: number, value: number): void {
  bytes[at] = value;
  bytes[at + 1] = value >>> 8;
  bytes[at + 2] = value >>> 16;
  bytes[at + 3] = value >>> 24;
}

export function writeUInt48(bytes: Uint8Array, at: number, value: number): void {
  const high = Math.floor(value / 2 ** 32);
  writeUInt32(bytes, at, value >>> 0);
  bytes[at + 4] = high;
  bytes[at + 5] = high >>> 8;
}
