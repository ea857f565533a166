-- Answers a batch of takes, one for each key. `limit/log.rs` explains the arithmetic.
--
-- All numbers are doubles, and times are microseconds.
--   ARGV[1]  the clock's offset, then for each take: cost, dry run, margin, pause, the number of
--            tiers, and each tier's limit and length
--   a key    total, newest, paused until, then for each tier: expired, next mark, the size of its
--            marks in bytes, and each mark's time and total
--   reply    for each take: fits, tier, remaining, wait
local pack, read, sub, max = struct.pack, struct.unpack, string.sub, math.max
local MARKS_PER_WINDOW, MARK_BYTES, HEAD_BYTES = 64, 16, 24

local keys, input = KEYS, ARGV[1]
local offset, cursor = read('<d', input)
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2] + offset

local stored = redis.call('MGET', unpack(keys))
local changed, keep_until, replies = {}, {}, {}
-- By tier, for the take in hand. Its live marks lie from `firsts` up to `ends` in the state.
local lengths, expireds, next_marks, firsts, ends = {}, {}, {}, {}, {}
local state, total, newest

-- How long until the first `units` have left a tier. Zero if they have, or were never taken.
local function expiry(tier, units)
  if units <= expireds[tier] or units > total then return 0 end
  for position = firsts[tier], ends[tier] - 1, MARK_BYTES do
    local at, marked = read('<dd', state, position)
    if marked >= units then return at + lengths[tier] - now end
  end
  return newest + lengths[tier] - now
end

for index = 1, #keys do
  local key = keys[index]
  local cost, dry_run, margin, pause, tiers, paused_until, position
  cost, dry_run, margin, pause, tiers, cursor = read('<ddddd', input, cursor)
  state = changed[key] or stored[index] or string.rep('\0', HEAD_BYTES * (tiers + 1))
  total, newest, paused_until, position = read('<ddd', state)
  if pause > 0 then paused_until = max(paused_until, now + pause) end

  local told, wait, room, mark_due = 1, 0, 2 ^ 32, false
  for tier = 1, tiers do
    local limit, length
    limit, length, cursor = read('<dd', input, cursor)
    local expired, next_mark, bytes, first = read('<ddd', state, position)
    position = first + bytes
    while first < position do
      local at, marked = read('<dd', state, first)
      if at > now - length then break end
      expired, first = marked, first + MARK_BYTES
    end
    if newest <= now - length then expired = total end
    if now >= next_mark then mark_due = true end
    lengths[tier], expireds[tier], next_marks[tier] = length, expired, next_mark
    firsts[tier], ends[tier] = first, position

    local left = limit - (total - expired)
    if left < 0 then left = 0 end
    if cost > left then
      local refills = math.ceil(cost / limit) - 1
      local must_expire = total + cost - refills * limit - limit
      local own_wait = expiry(tier, must_expire) + refills * (length + margin)
      if own_wait >= wait then told, wait, room = tier, own_wait, left end
    elseif wait == 0 and left <= room then
      told, room = tier, left
    end
  end
  if paused_until > now then wait, room = max(wait, paused_until - now), 0 end

  local fits, windows, reset = wait == 0, nil, nil
  local takes = fits and dry_run == 0 and cost > 0
  if takes and mark_due then
    windows = ''
    for tier = 1, tiers do
      local marks = sub(state, firsts[tier], ends[tier] - 1)
      if now >= next_marks[tier] then
        next_marks[tier] = now + lengths[tier] / MARKS_PER_WINDOW
        if total > expireds[tier] then
          -- Later, `expiry` would miss this mark, because it reads the old state.
          if tier == told then reset = expiry(tier, expireds[tier] + 1) end
          marks = marks .. pack('<dd', newest, total)
        end
      end
      windows = windows .. pack('<ddd', expireds[tier], next_marks[tier], #marks) .. marks
    end
  end
  if takes then total, newest, room = total + cost, max(newest, now + margin), room - cost end
  if takes or pause > 0 then
    windows = windows or sub(state, HEAD_BYTES + 1)
    changed[key] = pack('<ddd', total, newest, paused_until) .. windows
    keep_until[key] = max(newest + lengths[tiers], paused_until)
  end

  if fits then wait = reset or expiry(told, expireds[told] + 1) end
  replies[index] = pack('<dddd', fits and 1 or 0, told - 1, room, wait)
end

for key, value in pairs(changed) do
  -- With a second to spare, because the server times expiry from before it told the time.
  redis.call('SET', key, value, 'PX', string.format('%d', (keep_until[key] - now) / 1000 + 1000))
end
return table.concat(replies)
