-- wrk script. Arguments: a path, a file with one JSON body a line, and optionally a file of /events bodies
-- with how many requests come between two of them. "@" in an events body becomes a number that never repeats.
local bodies, events, every, sent = {}, {}, 0, 0
local headers = { ["Content-Type"] = "application/json" }
local run = os.time() % 100000 .. "-" .. math.floor(os.clock() * 1e6)

function init(arguments)
  for line in io.lines(arguments[2]) do bodies[#bodies + 1] = wrk.format("POST", arguments[1], headers, line) end
  if arguments[3] then
    for line in io.lines(arguments[3]) do events[#events + 1] = line end
    every = tonumber(arguments[4])
  end
end

function request()
  sent = sent + 1
  if #events > 0 and sent % (every + 1) == 0 then
    local body = events[math.floor(sent / (every + 1)) % #events + 1]:gsub("@", run .. "-" .. sent)
    return wrk.format("POST", "/events", headers, body)
  end
  return bodies[sent % #bodies + 1]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests": %d, "seconds": %f, "p50": %f, "p99": %f, "failed": %d}', summary.requests,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
