export function discounted(cents, percent) {
  return Math.round(cents - (cents * percent) / 10);
}
