// Loaded into each Node child by NODE_OPTIONS. Node's HTTP clients ignore the proxy variables, so this
// sends their connections through cuemark's proxy by CONNECT. Any other connection is left alone.
"use strict";

const diagnostics = require("node:diagnostics_channel");
const net = require("node:net");
const { Duplex } = require("node:stream");
const tls = require("node:tls");

const connectPlain = net.Socket.prototype.connect;
const connectTls = tls.connect;
const placesOfFetch = new Set();

function placeOf(host, port) {
  return `${net.isIPv6(host) ? `[${host}]` : host || "localhost"}:${port}`;
}

// http.request and `ws` pass on their request's options. fetch has announced its host.
function isForTheProxy(options, proxy) {
  if (typeof options !== "object" || !options?.port || options.path || options.socket) return false;
  const place = placeOf(options.host, options.port);
  const protocols = Array.isArray(options.ALPNProtocols) ? options.ALPNProtocols : [];
  const isHttp =
    "_agentKey" in options ||
    "headers" in options ||
    placesOfFetch.has(place) ||
    protocols.some((name) => name === "http/1.1" || name === "h2");
  return isHttp && place !== proxy.host;
}

// The app may write at once, since the proxy reads no further than the end of the CONNECT.
function openTunnel(socket, options, proxy, onConnect) {
  const place = placeOf(options.host, options.port);
  const login = Buffer.from(`${proxy.username}:${proxy.password}`).toString("base64");
  let head = Buffer.alloc(0);
  socket.push = (chunk) => {
    head = Buffer.concat(chunk ? [head, chunk] : [head]);
    const end = head.indexOf("\r\n\r\n");
    if (chunk && end < 0) return true;
    delete socket.push;
    if (head.toString("latin1", 9, 12) === "200") return socket.push(head.subarray(end + 4));
    const error = Object.assign(new Error(`connect ECONNREFUSED ${place}`), { code: "ECONNREFUSED" });
    const fail = () => socket.destroy(error);
    // Node 20's fetch loses an error that comes between "connect" and its first read.
    if (socket.readableFlowing === null) socket.once("newListener", () => setImmediate(fail));
    else fail();
    return false;
  };
  connectPlain.call(socket, { host: proxy.hostname, port: Number(proxy.port) }, onConnect);
  const headers = `Host: ${place}\r\nProxy-Authorization: Basic ${login}\r\nCuemark-Sends-First: 1`;
  socket.write(`CONNECT ${place} HTTP/1.1\r\n${headers}\r\n\r\n`);
  return socket;
}

// Given the socket itself, TLS would read from its handle and get the proxy's answer to the CONNECT.
function streamOver(socket) {
  const stream = new Duplex({
    allowHalfOpen: false, // TLS takes this over, and would not answer the server's close
    read: () => socket.resume(),
    write: (chunk, encoding, done) => socket.write(chunk, done),
    final: (done) => socket.end(() => done()),
    destroy(error, done) {
      socket.destroy();
      done(error);
    },
  });
  socket.on("data", (chunk) => stream.push(chunk) || socket.pause());
  socket.on("end", () => stream.push(null));
  socket.on("error", (error) => stream.destroy(error));
  return stream;
}

// A child's child belongs to the cassette too, whatever environment it is given.
function handOn(names) {
  const processes = require("node:child_process");
  const ours = Object.fromEntries(names.map((name) => [name, process.env[name]]));
  const withOurs = (one) => (one?.env && !one.env.CUEMARK_PARENT ? { ...one, env: { ...one.env, ...ours } } : one);
  for (const name of ["spawnSync", "execSync", "execFileSync"]) {
    processes[name] = new Proxy(processes[name], { apply: (start, self, given) => start(...given.map(withOurs)) });
  }
  // Every other way ends here, also through `util.promisify`.
  const { spawn } = processes.ChildProcess.prototype;
  processes.ChildProcess.prototype.spawn = function (options) {
    const pairs = options?.envPairs;
    if (!pairs || pairs.some((pair) => pair.startsWith("CUEMARK_PARENT="))) return spawn.call(this, options);
    const own = pairs.filter((pair) => !Object.hasOwn(ours, pair.split("=")[0]));
    const added = Object.entries(ours).map(([name, value]) => `${name}=${value}`);
    return spawn.call(this, { ...options, envPairs: [...own, ...added] });
  };
}

function install(proxy) {
  diagnostics.subscribe("undici:client:beforeConnect", ({ connectParams: { hostname, port, protocol } }) => {
    placesOfFetch.add(placeOf(hostname, port || (protocol === "https:" ? 443 : 80)));
  });

  net.Socket.prototype.connect = function connect(...given) {
    const [options, onConnect] = Array.isArray(given[0]) ? given[0] : given; // net.connect passes an array
    if (this.encrypted || !isForTheProxy(options, proxy)) return connectPlain.apply(this, given);
    return openTunnel(this, options, proxy, onConnect);
  };

  tls.connect = function connect(options, ...rest) {
    if (!isForTheProxy(options, proxy)) return connectTls(options, ...rest);
    const socket = openTunnel(new net.Socket({ noDelay: true }), options, proxy);
    const secure = connectTls({ ...options, socket: streamOver(socket) }, ...rest);
    if (options.timeout) secure.setTimeout(options.timeout);
    for (const name of ["ref", "unref"]) {
      // An idle connection must not keep the process alive.
      secure[name] = () => socket[name]() && secure;
    }
    return secure;
  };
}

const { CUEMARK_PARENT, https_proxy: url } = process.env;
const parent = CUEMARK_PARENT && JSON.parse(CUEMARK_PARENT);
if (parent && url?.endsWith(`@127.0.0.1:${parent.port}`)) {
  install(new URL(url));
  handOn(parent.names);
}
