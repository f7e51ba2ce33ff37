-- Claims as members of the sets in KEYS[2..]. ARGV[3] is the size at which a set
-- is full. Then come, for each set: a number of members, their TTL in
-- milliseconds, and the members, which must be distinct.
--
-- A full set never changes again. A new member is refused with -1, and the
-- client gives it a key of its own.
local capacity, at, place = tonumber(ARGV[3]), 4, 0
for s = 2, #KEYS do
  local set, count, ttl = KEYS[s], tonumber(ARGV[at]), tonumber(ARGV[at + 1])
  local first, last = at + 2, at + 1 + count
  local left, full = call('PTTL', set), call('SCARD', set) >= capacity
  local replays = 0

  if count == 1 and not full then
    if call('SADD', set, ARGV[first]) == 0 then
      refuse(place, math.max(left, 0))
      replays = 1
    end
  else
    local held, size = call('SMISMEMBER', set, unpack(ARGV, first, last)), 0
    for i = 1, count do
      if held[i] == 1 then
        refuse(place + i - 1, math.max(left, 0))
        replays = replays + 1
      elseif full then
        refuse(place + i - 1, -1)
      else
        ARGV[first + size], size = ARGV[first + i - 1], size + 1
      end
    end
    if size > 0 then
      call('SADD', set, unpack(ARGV, first, first + size - 1))
    end
  end

  -- A set outlasts every new member, also one that it had no room for. Replays
  -- must not keep it alive. The slack spares the next batches this write.
  if replays < count and left < ttl then
    call('PEXPIRE', set, string.format('%.0f', ttl + ttl / 64))
  end
  at, place = last + 1, place + count
end
return refused
