import type avro from "avsc";
import { AvroOutput } from "./avro-output.js";
import { type AvroSchema, isLong } from "./avro-schema.js";
import { invalidRecord } from "./refusal.js";

/** Appends the value to `output`, or throws a `Mismatch`. */
type Write = (value: unknown) => void;

const output = new AvroOutput();

/** Not an Error: trying the branches of a union should not cost stack traces. */
class Mismatch {
  readonly path: string[] = [];
  constructor(readonly problem: string) {}
}

function kindOf(value: unknown): string {
  if (value === null) return "null";
  if (Array.isArray(value)) return "an array";
  if (value instanceof Uint8Array) return "bytes";
  if (typeof value === "object") return isPlain(value) ? "an object" : "an instance of a built-in class";
  return typeof value === "bigint" ? "a number" : `a ${typeof value}`;
}

function mismatch(expected: string, value: unknown): never {
  const found = value === undefined ? "missing" : kindOf(value);
  throw new Mismatch(`must be ${expected}, but is ${found}`);
}

function numberMismatch(expected: string, value: unknown): never {
  if (typeof value !== "number" && typeof value !== "bigint") mismatch(expected, value);
  throw new Mismatch(`is a number that does not fit ${expected}`);
}

function within(key: string | number, error: unknown): unknown {
  if (error instanceof Mismatch) error.path.unshift(typeof key === "number" ? `[${key}]` : `.${key}`);
  return error;
}

/** A Date or a Map has no properties to write, so it would be stored as empty. */
function isPlain(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  return value.constructor === Object || Object.prototype.toString.call(value) === "[object Object]";
}

function writeString(value: unknown): void {
  if (typeof value !== "string") mismatch("a string", value);
  if (!output.string(value)) throw new Mismatch("has half of a surrogate pair, which UTF-8 cannot hold");
}

function floating(name: string, value: unknown, round: (value: number) => number): number {
  if (typeof value !== "number" && typeof value !== "bigint") mismatch(name, value);
  const number = Number(value);
  return Number.isFinite(number) && !Number.isFinite(round(number)) ? numberMismatch(name, value) : number;
}

const SCALARS: Record<string, Write | undefined> = {
  null(value) {
    if (value !== null && value !== undefined) mismatch("null", value);
  },
  boolean: (value) => output.boolean(typeof value === "boolean" ? value : mismatch("a boolean", value)),
  int(value) {
    const number = typeof value === "bigint" ? Number(value) : value;
    if (typeof number !== "number" || (number | 0) !== number) numberMismatch("an int", value);
    output.int(number);
  },
  "abstract:long"(value) {
    if (!isLong(value)) numberMismatch("a long", value);
    if (typeof value === "number") output.long(value);
    else output.bigLong(value);
  },
  float: (value) => output.float(floating("a float", value, Math.fround)),
  double: (value) => output.double(typeof value === "number" ? value : floating("a double", value, Number)),
  string: writeString,
};

/** A number goes to the branch that keeps it best, and a string is text before it is bytes. */
const BRANCH_ORDER = ["int", "abstract:long", "double", "float", "enum", "string", "fixed", "bytes"];

function checkRecord(value: unknown): void {
  if (!isPlain(value)) mismatch("an object", value);
}

/**
 * Generated, as avsc's own writers are: code that sees one kind of record reads `record.id` and inlines its writer
 * several times faster than a loop over the fields. Only names enter the code, as string literals.
 */
function recordWriter(names: string[], writers: Write[], ignoreUnknownFields: boolean): Write {
  const known = new Set(names);
  const checkKey = (record: Record<string, unknown>, key: string): void => {
    if (!known.has(key) && Object.hasOwn(record, key) && record[key] !== undefined)
      throw new Mismatch("is not in the schema");
  };
  // Most records have the schema's order, which saves looking their keys up.
  const checkKeys = "let index = 0; for (key in record) if (key !== names[index++]) checkKey(record, key);";
  const writeFields = names.map((name, index) => {
    const key = JSON.stringify(name);
    const guard = name in Object.prototype ? `!Object.hasOwn(record, ${key}) ? undefined : ` : "";
    return `key = ${key}; write${index}(${guard}record[${key}]);`;
  });
  // oxlint-disable-next-line typescript/no-implied-eval
  const bind = new Function(
    "{ names, checkRecord, checkKey, within }",
    ...writers.map((_, index) => `write${index}`),
    `return (record) => {
      if (record?.constructor !== Object || typeof record !== "object") checkRecord(record);
      let key;
      try {
        ${ignoreUnknownFields ? "" : checkKeys}
        ${writeFields.join("\n")}
      } catch (error) {
        throw within(key, error);
      }
    };`,
  );
  return bind({ names, checkRecord, checkKey, within }, ...writers) as Write;
}

class Compiler {
  readonly #compiled = new Map<avro.Type, Write>();

  constructor(
    readonly schema: AvroSchema,
    readonly ignoreUnknownFields: boolean,
  ) {}

  compile(type: avro.Type): Write {
    const known = SCALARS[type.typeName] ?? this.#compiled.get(type);
    if (known) return known;
    // A record may contain itself.
    this.#compiled.set(type, (value) => write(value));
    const write = this.#complex(type);
    this.#compiled.set(type, write);
    return write;
  }

  #complex(type: avro.Type): Write {
    switch (type.typeName) {
      case "bytes":
      case "fixed":
        return this.#bytes(type);
      case "enum":
        return this.#enum(type as avro.types.EnumType);
      case "array":
        return this.#array(type as avro.types.ArrayType);
      case "map":
        return this.#map(type as avro.types.MapType);
      case "record":
      case "error":
        return this.#record(type as avro.types.RecordType);
      default:
        return this.#union(type as avro.types.WrappedUnionType);
    }
  }

  #bytes(type: avro.Type): Write {
    const { size } = type as { size?: number };
    const isDecimal = this.schema.decimals.has(type);
    return (value) => {
      let bytes: Uint8Array;
      if (value instanceof Uint8Array) bytes = value;
      // "12.50" would pass for five bytes, and read back as quite another number.
      else if (isDecimal) mismatch("the bytes of a decimal", value);
      // Avro's JSON encoding: a character for each byte.
      else if (typeof value === "string" && !/[\u0100-\uffff]/.test(value))
        bytes = Buffer.from(value, "latin1");
      else mismatch("bytes, or a string of characters up to U+00FF", value);
      if (size === undefined) output.long(bytes.length);
      else if (bytes.length !== size) throw new Mismatch(`must be exactly ${size} bytes long`);
      output.fixed(bytes);
    };
  }

  #enum({ symbols }: avro.types.EnumType): Write {
    const indexes = new Map<unknown, number>(symbols.map((symbol, index) => [symbol, index]));
    const expected = `one of ${symbols.join(", ")}`;
    return (value) => {
      if (typeof value !== "string") mismatch(expected, value);
      const index = indexes.get(value);
      if (index === undefined) throw new Mismatch(`must be ${expected}`);
      output.int(index);
    };
  }

  #array(type: avro.types.ArrayType): Write {
    const writeItem = this.compile(type.itemsType);
    return (value) => {
      if (!Array.isArray(value)) mismatch("an array", value);
      const { length } = value;
      if (length > 0) output.long(length);
      for (let index = 0; index < length; index++) {
        try {
          writeItem(value[index]);
        } catch (error) {
          throw within(index, error);
        }
      }
      output.int(0);
    };
  }

  #map(type: avro.types.MapType): Write {
    const writeItem = this.compile(type.valuesType);
    return (value) => {
      if (!isPlain(value)) mismatch("an object", value);
      const keys = Object.keys(value);
      if (keys.length > 0) output.int(keys.length);
      for (const key of keys) {
        try {
          writeString(key);
          writeItem(value[key]);
        } catch (error) {
          throw within(key, error);
        }
      }
      output.int(0);
    };
  }

  #field(field: avro.types.Field): Write {
    const write = this.compile(field.type);
    const fallback: unknown = field.defaultValue();
    if (fallback === undefined) return write;
    const encoded = field.type.toBuffer(fallback);
    return (value) => (value === undefined ? output.fixed(encoded) : write(value));
  }

  #record({ fields }: avro.types.RecordType): Write {
    const names = fields.map(({ name }) => name);
    const writers = fields.map((field) => this.#field(field));
    return recordWriter(names, writers, this.ignoreUnknownFields);
  }

  /** Takes a bare value, or Avro's JSON encoding of one: `{ "string": "a" }`. */
  #union({ types }: avro.types.WrappedUnionType): Write {
    const nullIndex = types.findIndex(({ typeName }) => typeName === "null");
    const expected = types.map(({ branchName }) => branchName).join(" or ");
    const branches = types
      .filter(({ typeName }) => typeName !== "null")
      .sort((a, b) => BRANCH_ORDER.indexOf(a.typeName) - BRANCH_ORDER.indexOf(b.typeName))
      .map((type) => ({ name: type.branchName, index: types.indexOf(type), write: this.compile(type) }));
    const withNamed = (value: Record<string, unknown>): typeof branches => {
      const [key = "", ...others] = Object.keys(value);
      const named = others.length === 0 && branches.find(({ name }) => name === key);
      return named ? [{ ...named, write: () => named.write(value[key]) }, ...branches] : branches;
    };
    const writeFirstThatFits: Write = (value) => {
      const start = output.length;
      let deepest: Mismatch | undefined;
      for (const { index, write } of isPlain(value) ? withNamed(value) : branches) {
        try {
          output.int(index);
          return write(value);
        } catch (error) {
          if (!(error instanceof Mismatch)) throw error;
          if (error.path.length > (deepest?.path.length ?? -1)) deepest = error;
          output.length = start;
        }
      }
      if (deepest && (branches.length === 1 || deepest.path.length > 0)) throw deepest;
      return mismatch(expected, value);
    };
    const only = branches.length === 1 ? branches[0] : undefined;
    return (value) => {
      if (value === null || value === undefined)
        return nullIndex < 0 ? mismatch(expected, value) : output.int(nullIndex);
      if (!only || typeof value === "object") return writeFirstThatFits(value);
      output.int(only.index);
      only.write(value);
    };
  }
}

/**
 * Checks and encodes a value in one pass, or raises INVALID_RECORD. The result lasts until any encoder's next call.
 * avsc's own drops unknown fields, takes any value for a record of defaults, and names no field when it gives up.
 */
export function compileEncoder(schema: AvroSchema, ignoreUnknownFields: boolean): (value: unknown) => Buffer {
  const write = new Compiler(schema, ignoreUnknownFields).compile(schema.type);
  return (value) => {
    try {
      write(value);
      return output.take();
    } catch (error) {
      output.take();
      if (!(error instanceof Mismatch)) throw error;
      const field = error.path.join("").replace(/^\./, "");
      throw invalidRecord(`${error.problem}. Correct the record or the schema`, field);
    }
  };
}
