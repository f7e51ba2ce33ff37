-- Runs one operation on each of KEYS[2..]. A record is stored as
-- "<version>:<count>:<value>". ARGV[1] limits the bytes of the reply. If ARGV[2]
-- is not empty, KEYS[1] is written last, so that a WAIT covers what was only read.
-- Then come four arguments for each key: verb, old value, new record, TTL in ms.
--
-- Each answer is 1 or 0 for done or not, or {record, milliseconds left}. A reply
-- that stops short leaves the remaining operations for the client to send again.
local call, KEYS, ARGV, match, sub = redis.call, KEYS, ARGV, string.match, string.sub
local room, answers = tonumber(ARGV[1]), {}

local function show(key, stored)
  room = room - #stored
  return {stored, call('PTTL', key)}
end

local function run(key, verb, old, new, ttl)
  if verb == 'create' and call('SET', key, new, 'NX', 'PX', ttl) then
    return 1
  end
  local stored = call('GET', key)
  if not stored then
    if verb ~= 'increment' then
      return 0
    end
    call('SET', key, new, 'PX', ttl)
    return show(key, new)
  end

  local count, value = match(stored, '^1:(%d+):()')
  if not count or verb == 'get' or verb == 'create' then
    return show(key, stored) -- the client reports an unknown version
  elseif verb == 'increment' then
    stored = string.format('1:%.0f:', count + 1) .. sub(stored, value)
    call('SET', key, stored, 'KEEPTTL')
    return show(key, stored)
  elseif sub(stored, value) ~= old then
    return 0
  elseif verb == 'swap' then
    call('SET', key, new, 'PX', ttl)
  else
    call('DEL', key)
  end
  return 1
end

for i = 2, #KEYS do
  local at = 4 * i - 5
  answers[i - 1] = run(KEYS[i], ARGV[at], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3])
  if room <= 0 then
    break
  end
end
if ARGV[2] ~= '' then
  call('SET', KEYS[1], '1', 'PX', '1000')
end
return answers
