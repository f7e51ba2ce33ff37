-- As claim_set.lua, for servers that have MSETEX. The keys must be distinct.
local function write(entries, size, ttl)
  entries[size + 1], entries[size + 2], entries[size + 3] = 'NX', 'PX', ttl
  return call('MSETEX', size / 2, unpack(entries, 1, size + 3)) == 1
end

local first = 2
for run = 3, #ARGV, 2 do
  local last, ttl = first + ARGV[run] - 1, ARGV[run + 1]
  local entries, size = {}, 0
  for i = first, last do
    entries[size + 1], entries[size + 2], size = KEYS[i], '1', size + 2
  end
  -- NX is all or nothing, so one replay means sorting them out and writing again.
  if not write(entries, size, ttl) then
    local held = call('MGET', unpack(KEYS, first, last))
    size = 0
    for i = first, last do
      if held[i - first + 1] then
        refuse(i - 2, call('PTTL', KEYS[i]))
      else
        entries[size + 1], size = KEYS[i], size + 2
      end
    end
    if size > 0 and not write(entries, size, ttl) then
      return redis.error_reply('ERR a claim key holds another type')
    end
  end
  first = last + 1
end
return refused
