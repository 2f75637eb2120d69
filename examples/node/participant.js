// A sagaflow participant with one step, "warehouse.reserve". docs/other-languages.md gives the rules and its limits.
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import amqp from "amqplib";

const NS = process.env.SAGAFLOW_NAMESPACE || "sagaflow";
const FILE = process.env.WAREHOUSE_FILE || "warehouse.json";
const COMMANDS = `${NS}.commands.warehouse`;
const REPLIES = `${NS}.replies.warehouse`;
const DEAD = `${NS}.dead`;

// The service. A handler changes only the stock that it is given, and never waits.

class Refusal extends Error {
  constructor(outcome, code, message) {
    super(message);
    Object.assign(this, { outcome, code });
  }
}

const steps = {
  reserve: {
    do(stock, { input }, key) {
      const { sku, quantity } = input ?? {};
      if (typeof sku !== "string" || !Number.isInteger(quantity) || quantity < 1) {
        throw new Refusal("invalid", "invalid", `${JSON.stringify(input)} needs a sku and a quantity of 1 or more`);
      }
      const left = Object.hasOwn(stock, sku) ? stock[sku] : 0;
      if (left < quantity) throw new Refusal("failed", "out_of_stock", `${left} of ${sku} left, ${quantity} wanted`);
      stock[sku] -= quantity;
      return { reservation: key, left: stock[sku] };
    },
    undo(stock, { input }) {
      stock[input.sku] += input.quantity;
    },
  },
};

// The inbox. It shares a file with the stock, so an effect and its record are stored together or not at all.

const state = fs.existsSync(FILE) ? JSON.parse(fs.readFileSync(FILE, "utf8")) : { stock: { tea: 100 }, inbox: {} };

function commit() {
  fs.writeFileSync(`${FILE}.new`, JSON.stringify(state), { flush: true });
  fs.renameSync(`${FILE}.new`, FILE);
  const folder = fs.openSync(path.dirname(FILE), "r");
  fs.fsyncSync(folder);
  fs.closeSync(folder);
}

function idempotencyKey(name, failedRound) {
  const h = createHash("sha256").update(`${name}/${failedRound}`).digest("hex");
  return `${h.slice(0, 8)}-${h.slice(8, 12)}-8${h.slice(13, 16)}-8${h.slice(17, 20)}-${h.slice(20, 32)}`;
}

function run(handler, command, key) {
  const stock = structuredClone(state.stock);
  try {
    const result = handler(stock, command, key);
    state.stock = stock;
    return { outcome: "done", result, key, attempts: 1 };
  } catch (error) {
    const { outcome, code } = error instanceof Refusal ? error : { outcome: "errored", code: "error" };
    return { outcome, code, message: String(error.message).slice(0, 2000).toWellFormed(), key, attempts: 1 };
  }
}

// Returns the committed record to reply with, or null if the command is stale.
function decide(handlers, command) {
  const name = `${command.uid}/${command.step}/${command.direction}`;
  const old = state.inbox[name];
  if (old?.outcome === "done" || old?.round === command.round) return old;
  if (old?.round > command.round) return null;
  const failedRound = Math.max(command.failed_round ?? 0, old?.outcome === "failed" ? old.round : old?.failedRound ?? 0);
  const ending = command.settle
    ? { outcome: "blocked" }
    : run(handlers[command.direction], command, idempotencyKey(name, failedRound));
  state.inbox[name] = { round: command.round, failedRound, ...ending };
  commit();
  return state.inbox[name];
}

// The broker.

function parse(body) {
  try {
    return [JSON.parse(body)].flat(); // One envelope, or a pack.
  } catch {
    return [null];
  }
}

function isUsable(command, contract) {
  return (
    command?.type === "command" &&
    (command.v ?? 1) === 1 &&
    command.contract === contract &&
    ["saga", "id", "uid", "step"].every((field) => typeof command[field] === "string") &&
    /^\w[\w.-]{0,62}$/.test(command.saga) &&
    ["do", "undo"].includes(command.direction) &&
    Number.isInteger(command.round) &&
    command.round >= 1 &&
    !(command.hop || command.hold) // These belong to a choreography.
  );
}

async function receive(channel, name, message) {
  if (!message) throw new Error(`The broker cancelled the consumer of step "${name}". Start this process again.`);
  const all = parse(message.content);
  const usable = all.filter((command) => message.fields.exchange === COMMANDS && isUsable(command, `warehouse.${name}`));
  for (const command of usable) {
    const record = decide(steps[name], command);
    if (!record) continue;
    const { saga, id, uid, contract, step, direction } = command;
    const { failedRound, ...stored } = record;
    const reply = { v: 1, type: "reply", saga, id, uid, contract, step, direction, ...stored };
    const options = { persistent: true, mandatory: true, contentType: "application/json" };
    await new Promise((resolve, reject) => {
      channel.publish(REPLIES, saga, Buffer.from(JSON.stringify(reply)), options, (e) => (e ? reject(e) : resolve()));
    });
  }
  // Ack last. A rejected message goes to dead letters, and replaying its usable commands is harmless.
  if (usable.length === all.length) return channel.ack(message);
  console.error(`A message for step "${name}" is not a usable command. See \`sagaflow dead-letters\`.`);
  channel.reject(message, false);
}

// Settles and compensations come first, so that they overtake a backlog of actions.
const feeds = Object.keys(steps).flatMap((name) =>
  ["undo", "do"].map((lane) => ({ name, key: `${lane}.${name}`, queue: `${NS}.${lane}.warehouse.${name}` })),
);

async function declare(channel) {
  const queue = async (name, exchange, key, options) => {
    await channel.assertQueue(name, { durable: true, arguments: { "x-queue-type": "quorum", ...options } });
    await channel.bindQueue(name, exchange, key);
  };
  for (const exchange of [COMMANDS, REPLIES, DEAD]) await channel.assertExchange(exchange, "direct", { durable: true });
  await queue(DEAD, DEAD, "dead", { "x-delivery-limit": 2147483647 });
  for (const feed of feeds) {
    await queue(feed.queue, COMMANDS, feed.key, {
      "x-delivery-limit": 100,
      "x-dead-letter-exchange": DEAD,
      "x-dead-letter-routing-key": "dead",
      "x-dead-letter-strategy": "at-least-once",
      "x-overflow": "reject-publish",
    });
  }
}

function fail(message) {
  console.error(message);
  process.exit(1);
}

if (!process.env.SAGAFLOW_BROKER_URL) fail("SAGAFLOW_BROKER_URL is not set. Set it to RabbitMQ's amqp:// URL.");
const connection = await amqp.connect(process.env.SAGAFLOW_BROKER_URL);
const channel = await connection.createConfirmChannel();
channel.on("close", () => setImmediate(fail, "The channel to the broker has closed. Start this process again."));
channel.on("return", ({ fields }) => console.error(`No queue takes replies for saga "${fields.routingKey}".`));
await declare(channel);
await channel.prefetch(16);
for (const { name, queue } of feeds) await channel.consume(queue, (message) => receive(channel, name, message));
console.log("ready");
