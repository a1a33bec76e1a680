-- Reads bodies from files as it goes, one a line, and starts again at a file's end. Each "@" in a body becomes the stamp
-- and a counter. Arguments: the stamp; how many requests come between two batches of events; a path, a file and an offset
-- for the requests; and optionally the same for the events.
local report = dofile("report.lua")
local stamp, every, requests, events
local sent, threads = 0, {}
request_offset, event_offset = 0, 0 -- global, for `done` to read

local function open(path, name, offset)
  local file = assert(io.open(name, "rb"))
  file:setvbuf("full", 2 ^ 18)
  file:seek("set", tonumber(offset))
  local head = "POST " .. path .. " HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: "
  return { file = file, head = head, offset = tonumber(offset) }
end

local function stamped(line) -- `gsub` would look at one character at a time
  local parts, count, from = {}, 0, 1
  while true do
    local at = line:find("@", from, true)
    if not at and count == 0 then return line end
    count = count + 1
    parts[count] = line:sub(from, (at or 0) - 1)
    if not at then return table.concat(parts, stamp .. sent) end
    from = at + 1
  end
end

local function post(stream)
  local line = stream.file:read()
  if not line then
    stream.offset = stream.file:seek("set", 0)
    line = stream.file:read()
  end
  stream.offset = stream.offset + #line + 1
  local body = stamped(line)
  return stream.head .. #body .. "\r\n\r\n" .. body
end

function setup(thread) threads[1] = thread end

function init(arguments)
  stamp, every = arguments[1], tonumber(arguments[2])
  requests = open(unpack(arguments, 3, 5))
  events = arguments[6] and open(unpack(arguments, 6, 8))
end

function request()
  sent = sent + 1
  local text = post(events and sent % (every + 1) == 0 and events or requests)
  request_offset, event_offset = requests.offset, events and events.offset or 0
  return text
end

function done(summary, latency)
  report(summary, latency, threads[1]:get("request_offset"), threads[1]:get("event_offset"))
end
