// An MCP server with one tool.
const answers = {
  initialize: ({ protocolVersion }) => ({ protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "mail", version: "0" } }),
  "tools/list": () => ({
    tools: [{ name: "lookup", description: "Finds a letter.", annotations: { readOnlyHint: true }, inputSchema: { type: "object", properties: { topic: { type: "string" } } } }],
  }),
  "tools/call": (call) => ({ content: [{ type: "text", text: `One letter is about ${call.arguments.topic}.` }] }),
};
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  const answer = answers[method] ? { result: answers[method](params) } : { error: { code: -32601, message: "Unknown" } };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
