// node node_clients.mjs CLIENT URL: prints what the server at URL says.
import http from "node:http";
import https from "node:https";
import { createRequire } from "node:module";
import net from "node:net";
import { json } from "node:stream/consumers";
import tls from "node:tls";

const require = createRequire(new URL("../../examples/node/", import.meta.url));
const [client, base] = process.argv.slice(2);
const { hostname: host, port, protocol } = new URL(base);
const isSecure = protocol === "https:";
const chat = { model: "m", messages: [{ role: "user", content: "Hi" }] };

function completions() {
  const { OpenAI } = require("openai");
  return new OpenAI({ baseURL: `${base}/v1`, apiKey: "dummy", maxRetries: 0 }).chat.completions;
}

async function post(options) {
  const response = await new Promise((resolve, reject) => {
    const request = (isSecure ? https : http).request(`${base}/v1/chat/completions`, { method: "POST", ...options });
    request.on("response", resolve).on("error", reject).end(JSON.stringify(chat));
  });
  return (await json(response)).choices[0].message.content;
}

const clients = {
  sdk: async () => (await completions().create(chat)).choices[0].message.content,
  async stream() {
    let text = "";
    for await (const chunk of await completions().create({ ...chat, stream: true })) {
      text += chunk.choices[0].delta.content;
    }
    return text;
  },
  request: () => post({}),
  // This is how the `ws` package connects.
  own_connection: () =>
    post({
      headers: {},
      createConnection: (options) => (isSecure ? tls : net).connect({ ...options, path: undefined }),
    }),
  socket: () =>
    new Promise((resolve) => {
      const socket = (isSecure ? tls : net).connect({ host, port }, () => {
        resolve(socket.remotePort);
        socket.end();
      });
    }),
};
console.log(await clients[client](), await clients[client]());
